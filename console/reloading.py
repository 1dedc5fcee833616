"""The `--reload` option, which restarts a command whenever the agents' code changes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import PythonFilter, watch

from console.cli.shared import READY, say


def run_and_reload(arguments: Sequence[str], apps: Sequence[str]) -> None:
    """Run `resilience` in a child process, and restart it when a Python file of `apps` changes.

    A process that dies is restarted at once. One that fails to start is restarted at the next
    change.
    """
    places = [Path(app).expanduser() for app in apps]
    # Watch a file's whole folder, which holds its imports. For a module, watch the working folder.
    folders = {one if one.is_dir() else one.parent if one.is_file() else Path() for one in places}
    stopping = threading.Event()
    process = _Child(arguments)

    def stop(number: int, _: object) -> None:
        stopping.set()
        process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for changes in watch(
        *folders,
        watch_filter=PythonFilter(),
        stop_event=stopping,
        rust_timeout=300,
        yield_on_timeout=True,
    ):
        if changes:
            say(f"Reloading, since {min(path for _, path in changes)} changed.")
        elif process.has_started and process.poll():
            say(f"Starting again, since the process died with status {process.returncode}.")
        else:
            continue
        # Running steps finish first, so that a reload leaves no side effect's outcome unknown.
        process.terminate()
        process.wait()
        # A .pyc file is checked by size and by whole seconds, so it could hide a quick edit.
        for _, path in changes:
            with suppress(OSError):
                Path(cache_from_source(path)).unlink()
        if not stopping.is_set():
            process = _Child(arguments)
    process.wait()


class _Child(subprocess.Popen[str]):
    """The child process, whose output is forwarded and watched for the ready message."""

    has_started = False

    def __init__(self, arguments: Sequence[str]) -> None:
        env = os.environ | {"PYTHONUNBUFFERED": "1"}
        command = [sys.executable, "-P", "-m", "console", *arguments]
        super().__init__(command, env=env, stdout=subprocess.PIPE, text=True, errors="replace")
        threading.Thread(target=self._forward_output, daemon=True).start()

    def _forward_output(self) -> None:
        for line in self.stdout or ():
            self.has_started |= line.startswith(READY)
            say(line.rstrip("\n"))
