# UNTESTED: this image has never been built. The wheel that it installs is tested.
#
#   docker build -f packaging/Dockerfile -t taskkeep .

FROM rust:1.95-bookworm AS binary
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin taskkeep

FROM python:3.13-slim-bookworm AS wheel
COPY . /source
COPY --from=binary /source/target/release/taskkeep /taskkeep
RUN TASKKEEP_BIN=/taskkeep pip wheel --no-deps --wheel-dir /dist /source/packaging/wheel

FROM python:3.13-slim-bookworm
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir /dist/*.whl \
    && useradd --system --home-dir /data taskkeep \
    && install -d -o taskkeep /data
USER taskkeep
VOLUME /data
WORKDIR /agent
ENV TASKKEEP_LISTEN=0.0.0.0:8420 TASKKEEP_STORE=/data/taskkeep.db
EXPOSE 8420
ENTRYPOINT ["taskkeep"]
CMD ["serve"]
