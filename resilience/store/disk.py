"""Write a file so that a crash leaves all of it or none."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, content: bytes, *, replaces: bool = True) -> None:
    """Only its owner can read it. A draft that a crash leaves has a name that begins with its."""
    handle, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        # Unlike a rename, a link never replaces the file of a process that got there first.
        with suppress(FileExistsError):
            (os.replace if replaces else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
