import pytest
from harness import Server


@pytest.fixture
def serve(tmp_path):
    """Starts `taskkeep ARGS` (by default `serve`) in `tmp_path`, with `config` as taskkeep.toml."""
    servers = []

    def start(*args, config=None, env=None):
        if config is not None:
            (tmp_path / "taskkeep.toml").write_text(config)
        servers.append(Server(tmp_path, *args, env=env))
        return servers[-1].start()

    yield start
    for server in servers:
        server.close()
