"""The endpoints for checkpoint search, storage tiers, erasure, signing keys, exports and files."""

from dataclasses import dataclass

from django.http.response import HttpResponseBase
from pydantic import AwareDatetime, Field
from rest_framework.request import Request

from console.api.routes import (
    Created,
    Listing,
    PageQuery,
    ReasonBody,
    RequestModel,
    Tag,
    VersionedBody,
    route,
)
from console.responses import attachment
from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.archive import checkpoint_search, signing_keys, storage_settings, task_export
from resilience.archive.erasure import final_deletion, requests
from resilience.archive.erasure.extent import Extent
from resilience.authoring.files import File
from resilience.monitoring import task_files
from resilience.monitoring.query_parameters import CheckpointFilter

_BYTES = "application/octet-stream"


class Limit(RequestModel):
    """A retention limit. Ended tasks beyond it are permanently deleted."""

    keep_days: int | None = Field(
        None,
        description="Permanently delete ended tasks after this many days. Null turns this off.",
    )
    keep_tasks: int | None = Field(
        None, description="Permanently delete all but this many ended tasks. Null turns this off."
    )


class LifecycleBody(Limit, VersionedBody):
    """The storage settings to change. Fields that you leave out do not change."""

    hot_seconds: float = 0
    warm_after_seconds: float = 0
    cold_after_seconds: float = 0
    cold_class: str = ""
    confirm_tasks: int = Field(
        0, ge=0, description="Refuse a new retention limit that would delete more tasks than this."
    )
    counted_at: AwareDatetime | None = Field(
        None, description="The `counted_at` value of the preview that gave that count."
    )


class Target(RequestModel):
    """The subject or the task to erase."""

    subject: str = ""
    task: str = Field("", description="A task's id. Send either this or `subject`.")


class EraseBody(Target, ReasonBody):
    plan_version: str | None = Field(
        None, description="The preview's `version`. If it no longer holds, the answer is 409."
    )


class ErasureQuery(PageQuery):
    subject: str = ""


class UploadQuery(RequestModel):
    name: str
    media_type: str = Field(
        "", description="The file's media type. By default it is guessed from the name."
    )


class CheckpointQuery(CheckpointFilter, PageQuery):
    pass


class RestoreFilesBody(CheckpointFilter, ReasonBody):
    pass


@dataclass(frozen=True)
class Coming:
    """The number of files that are being restored from deep storage, and cannot be read yet."""

    files: int


class DownloadQuery(RequestModel):
    name: str = Field("file", description="The name to save the file under.")


@route(Tag.CHECKPOINTS, "GET checkpoints/")
def list_checkpoints(actor: Actor, query: CheckpointQuery) -> checkpoint_search.CheckpointPage:
    """Search the revisions of checkpoints in every storage tier, newest first."""
    return checkpoint_search.list_checkpoints(actor, **dict(query))


@route(Tag.CHECKPOINTS, "POST checkpoints/restore/")
def restore_for_search(actor: Actor, body: RestoreFilesBody) -> Coming:
    """Start restoring from deep storage the files that a checkpoint search needs."""
    return Coming(checkpoint_search.restore_for_search(actor, **dict(body)))


@route(Tag.STORAGE, "GET storage/")
def show_storage(actor: Actor) -> storage_settings.Storage:
    """Get what each storage tier holds, the storage settings, and the last lifecycle run."""
    return storage_settings.show_storage(actor)


@route(Tag.STORAGE, "POST storage/", role=Role.ADMIN)
def set_lifecycle(actor: Actor, body: LifecycleBody) -> storage_settings.Storage:
    """Set the ages at which tasks change tier, or the retention limit.

    A limit that would delete tasks needs `confirm_tasks`.
    """
    storage_settings.set_lifecycle(actor, **body.model_dump(exclude_unset=True))
    return storage_settings.show_storage(actor)


@route(Tag.STORAGE, "POST storage/preview/", role=Role.ADMIN)
def preview_deletion(actor: Actor, body: Limit) -> final_deletion.Deletion:
    """Count the tasks that a retention limit would permanently delete."""
    return storage_settings.preview_deletion(actor, **body.model_dump(exclude_unset=True))


@route(Tag.STORAGE, "POST storage/run/", role=Role.ADMIN)
def ask_for_run(actor: Actor, body: ReasonBody) -> None:
    """Run the storage lifecycle now, in the background."""
    storage_settings.ask_for_run(actor, body.reason)


@route(Tag.STORAGE, "GET erasures/", role=Role.ADMIN)
def list_erasures(actor: Actor, query: ErasureQuery) -> requests.ReceiptPage:
    """List the erasures, newest first."""
    return requests.list_erasures(actor, **dict(query))


@route(Tag.STORAGE, "POST erasures/", role=Role.ADMIN)
def erase(actor: Actor, body: EraseBody) -> Created[requests.Receipt]:
    """Permanently erase a subject or a task.

    The erasure is done when its receipt has `ended_at`.
    """
    return Created(requests.erase(actor, **dict(body), seconds=requests.REQUEST_SECONDS))


@route(Tag.STORAGE, "POST erasures/preview/", role=Role.ADMIN)
def preview_erasure(actor: Actor, body: Target) -> Extent:
    """List what an erasure would remove. Nothing is erased."""
    return requests.preview_erasure(actor, **dict(body))


@route(Tag.STORAGE, "GET erasures/<erasure_id>/", name="api-erasure", role=Role.ADMIN)
def show_erasure(actor: Actor, erasure_id: str) -> requests.Receipt:
    """Get an erasure's receipt."""
    return requests.show_erasure(actor, erasure_id)


@route(Tag.STORAGE, "GET keys/")
def list_keys(actor: Actor) -> Listing[signing_keys.PublicKey]:
    """List the public keys that verify signed records."""
    return Listing(signing_keys.list_keys(actor))


@route(
    Tag.STORAGE,
    "GET tasks/<task_id>/export/",
    name="api-export",
    role=Role.OPERATOR,
    file="application/json",
)
def export_task(actor: Actor, task_id: str) -> HttpResponseBase:
    """Download a task as one signed file, which `resilience verify --export` can check."""
    return attachment(
        task_export.export_task(actor, task_id), f"task-{task_id.strip()}.json", "application/json"
    )


@route(Tag.STORAGE, "POST files/", file=_BYTES)
def store_file(actor: Actor, query: UploadQuery, request: Request) -> Created[File]:
    """Upload the request's body as a file. Use the response in a task's input within a day."""
    actor.require_role(Role.OPERATOR)
    return Created(task_files.store_file(actor, request.read(limits.FILE_BYTES + 1), **dict(query)))


@route(
    Tag.STORAGE,
    "GET tasks/<task_id>/files/<sha256>/",
    name="api-file",
    role=Role.OPERATOR,
    file=_BYTES,
)
def read_file(actor: Actor, task_id: str, sha256: str, query: DownloadQuery) -> HttpResponseBase:
    """Download a file that belongs to a task."""
    return attachment(task_files.read_file(actor, task_id, sha256), query.name, _BYTES)
