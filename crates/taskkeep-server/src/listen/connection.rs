//! One connection, in HTTP/1.1 or HTTP/2, and the time-outs that close it.
//!
//! Hyper's own time-out covers only the headers of HTTP/1.1, and sets a timer for each request.
//! Here each request and write only adds to a counter, and a watchdog reads the counters now and
//! then to find a connection that is idle or stuck.

use std::{
    io::{self, IoSlice, Write},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use http_body_util::BodyExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tower::Service;

use super::Front;
use crate::config::Limits;

const MAX_HEADER_BYTES: u32 = 64 << 10;
const SMALL_WRITE_BYTES: usize = 1024;
const MAX_HTTP2_STREAMS: u32 = 1024;
/// Keeps quiet gRPC streams open through proxies, and finds peers that are gone.
const PING_EVERY: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Activity {
    begun: AtomicUsize,
    ended: AtomicUsize,
    writes: AtomicUsize,
    /// The last write found the peer's buffers full.
    blocked: AtomicBool,
}

/// Lives until its request's response has been handed over in full.
struct OpenRequest(Arc<Activity>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    front: Arc<ArcSwap<Front>>,
    limits: Limits,
    closing: CancellationToken,
    closed: CancellationToken,
) {
    let activity = Arc::new(Activity::default());
    let counted = activity.clone();
    let service = hyper::service::service_fn(move |request| {
        counted.begun.fetch_add(1, Relaxed);
        let open = OpenRequest(counted.clone());
        // The closure owns `open`, so the request counts as open until its body is dropped.
        // `map_err` carries it because other body adapters lose the content length.
        let keep_open = move |error| {
            let _ = &open;
            error
        };
        let response = front.load().router.clone().call(request);
        response.map_ok(|response| response.map(|body| body.map_err(keep_open)))
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None);
    (builder.http2().timer(TokioTimer::new()))
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(limits.idle_timeout)
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES);
    let io = TokioIo::new(Counted(stream, activity.clone()));
    let mut connection = pin!(builder.serve_connection(io, service));
    let mut watchdog = Watchdog::new(activity, limits);
    let may_finish =
        async { closing.run_until_cancelled(watchdog.until_idle()).await.unwrap_or(true) };
    // A set polls its future only when that is woken, and not for each of the connection's frames.
    let may_finish = FuturesUnordered::from_iter([may_finish]).into_future();
    tokio::select! {
        biased;
        _ = &mut connection => return,
        (may_finish, _) = may_finish => if may_finish == Some(false) { return },
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = closed.cancelled() => {}
        () = watchdog.until_flushed() => {}
    }
}

struct Watchdog {
    activity: Arc<Activity>,
    limits: Limits,
    /// Each count as last seen, and when it was first seen so.
    ended: (usize, Instant),
    writes: (usize, Instant),
}

impl Watchdog {
    fn new(activity: Arc<Activity>, limits: Limits) -> Self {
        let start = (0, Instant::now());
        Self { activity, limits, ended: start, writes: start }
    }

    /// Waits a little, and tells whether a request is open.
    async fn tick(&mut self) -> bool {
        let limits = &self.limits;
        tokio::time::sleep(limits.header_timeout.min(limits.idle_timeout) / 2).await;
        let activity = &self.activity;
        for (seen, count) in [
            (&mut self.ended, activity.ended.load(Relaxed)),
            (&mut self.writes, activity.writes.load(Relaxed)),
        ] {
            if seen.0 != count {
                *seen = (count, Instant::now());
            }
        }
        activity.begun.load(Relaxed) != self.ended.0
    }

    fn is_stuck(&self) -> bool {
        self.activity.blocked.load(Relaxed) && self.writes.1.elapsed() >= self.limits.idle_timeout
    }

    /// True if the connection has served its requests and may close in good order; false if its
    /// peer never sent one, or has stopped reading.
    async fn until_idle(&mut self) -> bool {
        loop {
            let open = self.tick().await;
            let (served, quiet) = (self.ended.0 > 0, self.ended.1.elapsed());
            if self.is_stuck() || !open && !served && quiet >= self.limits.header_timeout {
                return false;
            }
            if !open && served && quiet >= self.limits.idle_timeout {
                return true;
            }
        }
    }

    async fn until_flushed(&mut self) {
        while (self.tick().await || self.writes.1.elapsed() < self.limits.idle_timeout)
            && !self.is_stuck()
        {}
    }
}

/// A socket that records its writes in an [`Activity`].
struct Counted<S>(S, Arc<Activity>);

impl<S> Counted<S> {
    fn count(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        // The first blocked write also counts, so that the time-out runs from when it blocked.
        let was_blocked = self.1.blocked.swap(written.is_pending(), Relaxed);
        if written.is_ready() || !was_blocked {
            self.1.writes.fetch_add(1, Relaxed);
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, bytes);
        self.count(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // The kernel takes one buffer at less cost than several.
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL_WRITE_BYTES {
            let mut joined = [0; SMALL_WRITE_BYTES];
            let length = (&mut joined[..]).write_vectored(slices)?;
            return self.poll_write(cx, &joined[..length]);
        }
        let written = Pin::new(&mut self.0).poll_write_vectored(cx, slices);
        self.count(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
