"""Run a command again whenever its code changes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from watchfiles import PythonFilter, watch


def run_and_reload(
    arguments: Sequence[str], apps: Sequence[str], say: Callable[[str], None]
) -> None:
    """A process that fails to start is tried again at the next change."""
    places = [Path(app).expanduser() for app in apps]
    # A file's neighbours are what it imports, and a module is looked for in the working folder.
    folders = {one if one.is_dir() else one.parent if one.is_file() else Path() for one in places}
    stopping = threading.Event()
    process = _start(arguments)

    def stop(number: int, _: object) -> None:
        stopping.set()
        process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for changes in watch(*folders, watch_filter=PythonFilter(), stop_event=stopping):
        say(f"Reloading, since {min(path for _, path in changes)} changed.")
        # Steps in flight finish first, so that an edit leaves no side effect in doubt.
        process.terminate()
        process.wait()
        if not stopping.is_set():
            process = _start(arguments)
    process.wait()


def _start(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
    # Compiled files go by the second, so one could hide an edit that keeps the length.
    fresh = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen([sys.executable, "-P", "-m", "console", *arguments], env=fresh)
