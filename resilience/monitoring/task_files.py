"""Upload a file for a task's input, and download a file that belongs to a task."""

from contextlib import suppress
from typing import Any

from django.db.models import Q
from pydantic import ValidationError
from pydantic_core import to_json

from resilience.access.actors import Actor, Role
from resilience.authoring.field_annotations import parts_of
from resilience.authoring.files import File, check_file
from resilience.db import blobs
from resilience.db.models import BlobUse
from resilience.errors import NotFound
from resilience.hashing import FILE_PREFIX
from resilience.monitoring.task_list import find_task_row
from resilience.validation import check_label

_MOST_LISTED = 50


def store_file(actor: Actor, content: bytes, name: str, media_type: str = "") -> File:
    """Store an uploaded file, and return the `File` to put in the input of a future task."""
    actor.require_role(Role.OPERATOR)
    check_file(name, len(content))
    kind = media_type and check_label("media type", media_type)
    return File.describing(blobs.put(content, None), len(content), name, kind)


def read_file(actor: Actor, task_id: str | int, digest: str) -> bytes:
    """Return the content of a task's file. Only operators may, as a file cannot be masked."""
    actor.require_role(Role.OPERATOR)
    task = find_task_row(actor, task_id)
    own = BlobUse.objects.filter(Q(task_id=task.pk) | Q(task_id=0, identity=task.identity))
    if not own.filter(digest=check_label("hash", digest).lower()).exists():
        raise NotFound(f"Task {task.pk} holds no such file.")
    return blobs.read_file(digest.lower())


def files_in(*values: Any) -> list[File]:
    """Return the distinct files that JSON values refer to, up to 50."""
    found: dict[File, None] = {}
    pending = [value for value in values if FILE_PREFIX.encode() in to_json(value)]
    while pending and len(found) < _MOST_LISTED:
        value = pending.pop()
        if isinstance(value, dict) and value.keys() == File.model_fields.keys():
            with suppress(ValidationError):
                found[File(**value)] = None
        else:
            pending += [part for _, part in reversed(parts_of(value))]
    return list(found)
