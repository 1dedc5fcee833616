"""Run a command again whenever its code changes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from watchfiles import PythonFilter, watch

from console.cli.shared import READY, say


def run_and_reload(arguments: Sequence[str], apps: Sequence[str]) -> None:
    """One that dies is started again at once, and one that fails to start at the next change."""
    places = [Path(app).expanduser() for app in apps]
    # A file's neighbours are what it imports, and a module is looked for in the working folder.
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
        # Steps in flight finish first, so that an edit leaves no side effect in doubt.
        process.terminate()
        process.wait()
        if not stopping.is_set():
            process = _Child(arguments)
    process.wait()


class _Child(subprocess.Popen[str]):
    has_started = False

    def __init__(self, arguments: Sequence[str]) -> None:
        # Compiled files go by the second, so one could hide an edit that keeps the length.
        fresh = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, "-P", "-m", "console", *arguments]
        super().__init__(command, env=fresh, stdout=subprocess.PIPE, text=True, errors="replace")
        threading.Thread(target=self._pass_on, daemon=True).start()

    def _pass_on(self) -> None:
        for line in self.stdout or ():
            self.has_started |= line.startswith(READY)
            say(line.rstrip("\n"))
