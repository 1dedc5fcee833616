"""Start and stop the processes under measurement."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def running(*arguments: str, stderr: int | None = None) -> Iterator["subprocess.Popen[str]"]:
    """A Python process, from its first line of output until the block ends."""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError(f"{' '.join(arguments)} did not start.")
            yield process
        finally:
            process.kill()


def worker(*options: str) -> AbstractContextManager["subprocess.Popen[str]"]:
    return running("-m", "console", "worker", "--app", "benchmarks.workflows", *options)
