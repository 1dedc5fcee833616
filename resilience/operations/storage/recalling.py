"""Bring back the tasks that were asked for while they were in deep storage."""

import json
import logging
from contextlib import suppress

from resilience.operations.actors import Actor, Role
from resilience.operations.control import resume_task
from resilience.policy.errors import Conflict, Missing, NotFound, Restoring
from resilience.store.archive.reading import bring_back
from resilience.store.models import Recall

logger = logging.getLogger(__name__)


def will_resume(task_id: str) -> bool:
    return Recall.objects.filter(task_id=int(task_id)).exclude(resume="").exists()


def finish_recalls() -> None:
    for bundle_id in set(Recall.objects.values_list("task__bundle_id", flat=True)):
        recalls = list(Recall.objects.filter(task__bundle_id=bundle_id))
        try:
            bring_back([one.task_id for one in recalls])
        except Restoring:
            continue
        except Missing as loss:
            logger.error("A task cannot come back from the archive. %s", loss)
        for one in recalls:
            # A relative of it may still be on its way.
            with suppress(Restoring):
                _resume_if_asked(one)
                Recall.objects.filter(task_id=one.task_id, resume=one.resume).delete()


def _resume_if_asked(recall: Recall) -> None:
    if recall.resume:
        name, reason, rerun = json.loads(recall.resume)
        try:
            resume_task(Actor(name, Role.OPERATOR), recall.task_id, reason, rerun)
        except Restoring:
            raise
        except (Conflict, Missing, NotFound) as refusal:
            logger.warning("Task %s is back, but was not resumed. %s", recall.task_id, refusal)
