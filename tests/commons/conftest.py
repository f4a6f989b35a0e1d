import pytest
from commons_harness import UNLIMITED, Commons, run


@pytest.fixture
def start(tmp_path):
    """Starts servers on this test's store, and stops them afterwards."""
    started = []

    def start(*flags, **options):
        started.append(Commons(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for commons in started:
        commons.stop()


@pytest.fixture
def fresh(start):
    return start("--words-only", *UNLIMITED)


@pytest.fixture(scope="module")
def commons(tmp_path_factory):
    """Shared by the tests of a module that do not mind each other's posts."""
    shared = Commons(tmp_path_factory.mktemp("commons"), "--words-only", *UNLIMITED)
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def model():
    run("fetch-model")
