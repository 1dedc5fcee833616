"""An archive on a disk."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from resilience.policy.errors import ArchiveUnavailable, Missing
from resilience.store.disk import sync_folder, write_whole


class Folder:
    has_classes = False

    def __init__(self, root: Path) -> None:
        self._root = root
        self.address = str(root)

    def put(self, key: str, content: bytes, storage_class: str = "") -> None:
        path = self._root / key
        with self._explained():
            new = [one for one in path.parents if not one.exists()]
            for folder in reversed(new):
                folder.mkdir(mode=0o700, exist_ok=True)
                sync_folder(folder.parent)
            write_whole(path, content)

    def get(self, key: str) -> bytes:
        with self._explained():
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                raise Missing(f"{self.address}/{key} is missing.") from None

    def exists(self, key: str) -> bool:
        with self._explained():
            return (self._root / key).exists()

    def restore(self, key: str) -> bool:
        return True

    def remove(self, key: str) -> None:
        path = self._root / key
        with self._explained():
            # With any draft that a crash has left.
            found = list(path.parent.glob(f"{path.name}*"))
            for one in found:
                one.unlink(missing_ok=True)
            if found:
                sync_folder(path.parent)
        # A partition's folders go with its last file. Those of values are few, and in use.
        with contextlib.suppress(OSError):
            for folder in path.parents:
                if "=" not in folder.name or folder == self._root:
                    break
                folder.rmdir()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArchiveUnavailable(f"The archive cannot be used: {error}") from None
