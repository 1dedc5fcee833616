import pytest

from resilience.integrations.llm import settings
from resilience.testing.models import ModelServer


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.fixture(autouse=True)
def _no_leftover_models(monkeypatch):
    monkeypatch.setattr(settings, "_configured", dict(settings._configured))


@pytest.fixture
def anyio_backend():
    return "asyncio"
