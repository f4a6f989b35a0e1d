import os
import shutil
import warnings

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE, Server
from postgres import NotInstalled, Postgres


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


@pytest.fixture(scope="session")
def postgres():
    """A throwaway server. Each test takes a database of its own with `new_database()`."""
    try:
        server = Postgres()
    except NotInstalled:
        if os.environ.get("CI"):
            raise
        warnings.warn("PostgreSQL is not installed, so its tests are skipped", stacklevel=1)
        pytest.skip("PostgreSQL is not installed")
    yield server
    server.close()


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium."""
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield launched
        launched.close()
