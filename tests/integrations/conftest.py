import pytest

from resilience.testing.models import ModelServer


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.fixture
def anyio_backend():
    return "asyncio"
