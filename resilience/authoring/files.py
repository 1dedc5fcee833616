"""`File`: a PDF or any other bytes, which a value names and the store holds."""

import mimetypes
import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from resilience import limits
from resilience.authoring.runtime import active_scope, runtime
from resilience.errors import InvalidValue
from resilience.hashing import FILE_PATTERN, FILE_PREFIX
from resilience.validation import check_label


class File(BaseModel):
    """Checkpoints hold only these fields, so their signatures cover the content by its hash."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    content: str = Field(pattern=f"^{FILE_PATTERN}$")
    name: str
    media_type: str
    size: int

    @classmethod
    def from_bytes(cls, content: bytes, name: str, media_type: str | None = None) -> "File":
        """Store it. Outside a task, it is kept for a day unless a task is started with it."""
        check_file(name, len(content))
        scope = active_scope.get()
        digest = runtime().put_file(content, scope.task_id if scope else None)
        return cls.describing(digest, len(content), name, media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> "File":
        source = Path(path)
        check_file(source.name, source.stat().st_size)
        return cls.from_bytes(source.read_bytes(), source.name, media_type)

    @classmethod
    def describing(cls, digest: str, size: int, name: str, media_type: str | None) -> "File":
        kind = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        return cls(content=FILE_PREFIX + digest, name=name, media_type=kind, size=size)

    @property
    def sha256(self) -> str:
        return self.content.removeprefix(FILE_PREFIX)

    def read(self) -> bytes:
        return runtime().read_file(self.sha256)


def check_file(name: str, size: int) -> None:
    check_label("file's name", name)
    if size > limits.FILE_BYTES:
        raise InvalidValue(
            f"The file has {size:,} bytes, over the limit of {limits.FILE_BYTES // 2**20} MiB."
        )
