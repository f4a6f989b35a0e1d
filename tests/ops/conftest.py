import re
import threading
from http.server import ThreadingHTTPServer

import pytest
from deploying import SDK
from issuing import KeySet
from looking import DESK
from operating import Store

from harness import PATIENCE


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """Each store in turn, named in `taskkeep.toml` by the line `store.top`."""
    if request.param == "sqlite":
        return Store(tmp_path)
    return Store(tmp_path, request.getfixturevalue("postgres"))


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, or anything is alerted or fetched from elsewhere."""
    context, faults = browser.new_context(), []
    page = context.new_page()
    page.set_default_timeout(PATIENCE * 1000)

    def dialog(shown):
        if shown.type != "confirm":
            faults.append(shown.message)
        shown.accept()

    own = re.compile(r"(blob|data):|http://127.0.0.1:\d+/(a/prefix/)?console")
    page.on("dialog", dialog)
    page.on("pageerror", faults.append)
    page.on("request", lambda request: own.match(request.url) or faults.append(request.url))
    yield page
    assert page.locator("main script, main iframe, main svg, [onerror]").count() == 0
    context.close()
    assert faults == []


@pytest.fixture
def desk(serve):
    """Serves `desk.py`, with `more` in its table and `top` above that."""
    return lambda more="", top="": serve(config=f"{top}\n{DESK}{more}", env=SDK)


@pytest.fixture
def issuer():
    """It has its port, and refuses connections until it is given keys with `publish`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), KeySet, bind_and_activate=False) as server:

        def publish(*keys):
            server.keys = keys
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

        server.server_bind()
        server.keys, server.publish = None, publish
        yield server
        if server.keys:
            server.shutdown()
