"""The tiers, erasure, keys, exports and files."""

from django.http.response import HttpResponseBase
from pydantic import AwareDatetime, Field
from rest_framework.request import Request

from console.api.routes import Listing, Made, Paged, ReasonBody, Shape, route
from console.downloads import attachment
from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.archive import signing_keys, storage_settings, task_export
from resilience.archive.erasure import final_deletion, requests
from resilience.authoring.files import File
from resilience.monitoring import task_files

_BYTES = "application/octet-stream"


class Limit(Shape):
    keep_days: int | None = Field(None, description="Final deletion. Null turns it off.")
    keep_tasks: int | None = None


class LifecycleBody(Limit, ReasonBody):
    """What is left out stays as it is."""

    hot_seconds: float = 0
    warm_after_seconds: float = 0
    cold_after_seconds: float = 0
    cold_class: str = ""
    confirm_tasks: int = Field(
        0, ge=0, description="A new limit that would delete more tasks than this is refused."
    )
    counted_at: AwareDatetime | None = Field(None, description="Of the preview with that count.")


class Target(Shape):
    subject: str = ""
    task: str = Field("", description="Give this or the subject.")


class EraseBody(Target, ReasonBody):
    pass


class ErasureQuery(Paged):
    subject: str = ""


class UploadQuery(Shape):
    name: str
    media_type: str = Field("", description="The default follows from the name.")


@route("GET storage/")
def show_storage(actor: Actor) -> storage_settings.Storage:
    """Read what each tier holds, the ages, and the last run of the lifecycle."""
    return storage_settings.show_storage(actor)


@route("POST storage/", role=Role.ADMIN)
def set_lifecycle(actor: Actor, body: LifecycleBody) -> storage_settings.Storage:
    """Set the ages, or final deletion. A limit that deletes tasks needs `confirm_tasks`."""
    storage_settings.set_lifecycle(actor, **body.model_dump(exclude_unset=True))
    return storage_settings.show_storage(actor)


@route("POST storage/preview/", role=Role.ADMIN)
def preview_deletion(actor: Actor, body: Limit) -> final_deletion.Deletion:
    """Count the tasks that final deletion would take with this limit."""
    return storage_settings.preview_deletion(actor, **body.model_dump(exclude_unset=True))


@route("POST storage/run/", role=Role.ADMIN)
def ask_for_run(actor: Actor, body: ReasonBody) -> None:
    """Have the lifecycle run now, in the background."""
    storage_settings.ask_for_run(actor, body.reason)


@route("GET erasures/", role=Role.ADMIN)
def list_erasures(actor: Actor, query: ErasureQuery) -> requests.ReceiptPage:
    """List the erasures, newest first."""
    return requests.list_erasures(actor, **dict(query))


@route("POST erasures/", role=Role.ADMIN)
def erase(actor: Actor, body: EraseBody) -> Made[requests.Receipt]:
    """Erase a subject or a task for good. It is done once the receipt has `ended_at`."""
    return Made(requests.erase(actor, **dict(body), seconds=requests.REQUEST_SECONDS))


@route("POST erasures/preview/", role=Role.ADMIN)
def preview_erasure(actor: Actor, body: Target) -> requests.Extent:
    """Say how much an erasure would take."""
    return requests.preview_erasure(actor, **dict(body))


@route("GET erasures/<erasure_id>/", name="api-erasure", role=Role.ADMIN)
def show_erasure(actor: Actor, erasure_id: str) -> requests.Receipt:
    """Read an erasure's receipt."""
    return requests.show_erasure(actor, erasure_id)


@route("GET keys/")
def list_keys(actor: Actor) -> Listing[signing_keys.PublicKey]:
    """List the public keys."""
    return Listing(signing_keys.list_keys(actor))


@route(
    "GET tasks/<task_id>/export/", name="api-export", role=Role.OPERATOR, file="application/json"
)
def export_task(actor: Actor, task_id: str) -> HttpResponseBase:
    """Download a task as one signed file, for `resilience verify --export`."""
    return attachment(
        task_export.export_task(actor, task_id), f"task-{task_id.strip()}.json", "application/json"
    )


@route("POST files/", file=_BYTES)
def store_file(actor: Actor, query: UploadQuery, request: Request) -> Made[File]:
    """Store the request's body. Put the answer in a task's input within a day."""
    actor.require_role(Role.OPERATOR)
    return Made(task_files.store_file(actor, request.read(limits.FILE_BYTES + 1), **dict(query)))


class DownloadQuery(Shape):
    name: str = Field("file", description="To save it as.")


@route("GET tasks/<task_id>/files/<sha256>/", name="api-file", role=Role.OPERATOR, file=_BYTES)
def read_file(actor: Actor, task_id: str, sha256: str, query: DownloadQuery) -> HttpResponseBase:
    """Download a file that a task holds."""
    return attachment(task_files.read_file(actor, task_id, sha256), query.name, _BYTES)
