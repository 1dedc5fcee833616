from resilience.access.actors import Role
from resilience.archive.erasure.requests import preview_erasure
from resilience.archive.retention import lifecycle
from tests.console.form_examples import Example
from tests.support import ADMIN


def ages(_):
    saved = lifecycle()
    later = {"warm_after_seconds": "1d", "cold_after_seconds": "9d"}
    return {"based_on": saved.version, "hot_seconds": f"{saved.hot_seconds + 60:g}s", **later}


def erasure(_):
    plan = preview_erasure(ADMIN, subject="zq-nobody")
    return {"subject": "zq-nobody", "plan_version": plan.version, "do": "erase"}


EXAMPLES = {
    "LifecycleForm": Example("storage/", ages, Role.ADMIN),
    "RunLifecycleForm": Example("storage/", lambda _: {}, Role.ADMIN),
    "RestoreFilesForm": Example("checkpoints/", lambda _: {}),
    "ErasureForm": Example("erasures/", erasure, Role.ADMIN),
}
