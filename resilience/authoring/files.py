"""`File`: a reference to stored bytes, such as a PDF, that steps can take and return."""

import mimetypes
import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from resilience import limits
from resilience.authoring.runtime import active_scope, runtime
from resilience.errors import InvalidValue
from resilience.hashing import FILE_PATTERN, FILE_PREFIX
from resilience.validation import check_label


# The docstring is part of the JSON Schema of users' types, so it must not change.
class File(BaseModel):
    """Checkpoints hold only these fields, so their signatures cover the content by its hash."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    content: str = Field(pattern=f"^{FILE_PATTERN}$")
    name: str
    media_type: str
    size: int

    @classmethod
    def from_bytes(cls, content: bytes, name: str, media_type: str | None = None) -> "File":
        """Store the bytes, and return a `File` that refers to them.

        The media type is guessed from `name` unless you give it. A file that is stored outside a
        task is kept for a day, unless a task is started with it.
        """
        check_file(name, len(content))
        scope = active_scope.get()
        digest = runtime().put_file(content, scope.task_id if scope else None)
        return cls.describing(digest, len(content), name, media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> "File":
        """Store the content of a local file, and return a `File` that refers to it."""
        source = Path(path)
        check_file(source.name, source.stat().st_size)
        return cls.from_bytes(source.read_bytes(), source.name, media_type)

    @classmethod
    def describing(cls, digest: str, size: int, name: str, media_type: str | None) -> "File":
        """Return the `File` for content that is already stored under the hash `digest`."""
        kind = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        return cls(content=FILE_PREFIX + digest, name=name, media_type=kind, size=size)

    @property
    def sha256(self) -> str:
        """The SHA-256 hash of the content, in hexadecimal."""
        return self.content.removeprefix(FILE_PREFIX)

    def read(self) -> bytes:
        """Return the file's content."""
        return runtime().read_file(self.sha256)


def check_file(name: str, size: int) -> None:
    """Raise `InvalidValue` if a file's name is not valid or the file is too large."""
    check_label("file's name", name)
    if size > limits.FILE_BYTES:
        raise InvalidValue(
            f"The file has {size:,} bytes, over the limit of {limits.FILE_BYTES // 2**20} MiB."
        )
