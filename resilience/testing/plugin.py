"""The `harness` fixture, which pytest finds by itself. Nothing is imported until a test uses it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from resilience.testing.harness import Harness

_PLACES = ("HOME", "DATABASE_URL", "REDIS_URL", "ARCHIVE", "CONSOLE_URL")


@pytest.fixture(scope="session")
def resilience_store() -> Iterator[None]:
    """A throwaway embedded store. A process has one store, so it lasts for the whole run."""
    from resilience.db.config import config

    if config.cache_info().currsize:
        pytest.fail(
            f"This process has already chosen {config().describe()}, which the harness would "
            "empty. Give the `harness` fixture to every test that starts a task, and start none "
            "while a module is imported.",
            pytrace=False,
        )
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        for name in _PLACES:
            if f"RESILIENCE_{name}" in os.environ:
                patch.delenv(f"RESILIENCE_{name}")
        patch.setenv("RESILIENCE_HOME", home)
        from resilience.db.setup import open_store

        open_store()
        from resilience.worker.in_process import local_runner

        runner = local_runner()
        yield
        runner.leave()


@pytest.fixture
def harness(resilience_store: None) -> Iterator[Harness]:
    """An empty store, a worker, a scripted model in place of every real one, and a clock."""
    from resilience.testing.harness import opened

    with opened() as made:
        yield made
