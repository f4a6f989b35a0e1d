import hashlib
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from client_rig import JSONL_AGENT, Proxy, SdkServer, Site, User

from harness import Server


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def user(tmp_path, cleanup):
    return cleanup(User(tmp_path / "user"))


@pytest.fixture
def stranger(tmp_path, cleanup):
    """A second user, whose journal knows nothing of the first's."""
    return cleanup(User(tmp_path / "stranger"))


def server_in(folder, config, env=None):
    (folder / "taskkeep.toml").write_text(config)
    return Server(folder, env=env)


@pytest.fixture
def serving(tmp_path_factory, cleanup):
    """Starts a server on a config, in a folder of its own."""
    return lambda *args, **options: cleanup(
        server_in(tmp_path_factory.mktemp("server"), *args, **options)
    ).start()


@pytest.fixture(scope="session")
def taskkeep_server(tmp_path_factory):
    with closing(server_in(tmp_path_factory.mktemp("taskkeep"), JSONL_AGENT)) as server:
        yield server.start()


@pytest.fixture(scope="session")
def sdk_server(tmp_path_factory):
    with closing(SdkServer(tmp_path_factory.mktemp("sdk"))) as server:
        yield server


@pytest.fixture(scope="session")
def polled_server(tmp_path_factory):
    with closing(SdkServer(tmp_path_factory.mktemp("polled"), "--no-streaming")) as server:
        yield server


@pytest.fixture(
    params=["taskkeep-jsonrpc", "taskkeep-rest", "sdk-jsonrpc", "sdk-rest", "polled-jsonrpc"]
)
def agent(request):
    kind, binding = request.param.split("-")
    server = request.getfixturevalue(f"{kind}_server")
    flags = ["--transport", binding]
    return SimpleNamespace(kind=kind, url=server.url, folder=server.folder, flags=flags)


@pytest.fixture
def gate(tmp_path):
    """The file that a scenario waits for."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def proxy_to(cleanup):
    return lambda url: cleanup(Proxy(url))


@pytest.fixture
def site(cleanup):
    return cleanup(Site())


@pytest.fixture
def other_site(cleanup):
    return cleanup(Site())


@pytest.fixture
def key_of():
    """The config entry for an owner whose key is their name."""

    def entry(owner):
        digest = hashlib.sha256(owner.encode()).hexdigest()
        return f'[[auth.key]]\nowner = "{owner}"\nsha256 = "{digest}"\n'

    return entry
