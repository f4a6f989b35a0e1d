import pytest
from moves import config


@pytest.fixture
def server(serve):
    """The puppet agent, with the default settings."""
    return serve(config=config())
