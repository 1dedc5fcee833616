"""The plan of an erasure, which the preview shows and the erasure then applies."""

import re
from dataclasses import dataclass

from resilience.errors import Conflict
from resilience.hashing import short_digest

# A version holds the newest task's id and the counts, so that a refusal can say what has changed.
_VERSION = re.compile(r"([0-9]{1,19})-" * 5 + "[0-9a-f]+")
_NEW_TASKS_NAMED = 10


@dataclass(frozen=True)
class Extent:
    """What an erasure would remove, and what it would leave."""

    # The count includes children, forks and refreshes.
    tasks: int
    unfinished: int
    schedules: int
    # Rows that stay and lose the subject's name, such as audit entries and bulk jobs.
    mentions: int
    # These mention the subject and stay as they are, such as `task 81` or `schedule weekly`.
    kept_others: list[str]
    # Other subjects that differ only in letter case. They stay.
    similar_subjects: list[str]
    task_ids: list[str]
    # The tasks that started one of those tasks. They stay, and lose their copy of its data.
    kept_parents: list[str]
    # Pass it as `plan_version` when you erase, so that only what you saw is erased.
    version: str

    def check_unchanged(self, previewed: str | None) -> None:
        """Raise `Conflict`, and say what has changed, if a preview had another version."""
        if previewed is not None and previewed != self.version:
            changes = self._changes_since(previewed) or ["The preview was of other records."]
            refusal = "Nothing was erased, because the preview is out of date."
            raise Conflict(" ".join([refusal, *changes]))

    def _changes_since(self, previewed: str) -> list[str]:
        if not (found := _VERSION.fullmatch(previewed)):
            return []
        newest, *earlier = map(int, found.groups())
        counts = {
            "tasks": self.tasks,
            "schedules": self.schedules,
            "other records that name the subject": self.mentions,
            "parent tasks that stay": len(self.kept_parents),
        }
        changes = [
            f"The number of {what} has changed from {before:,} to {count:,}."
            for (what, count), before in zip(counts.items(), earlier, strict=True)
            if count != before
        ]
        if new := [f"task {n}" for n in self.task_ids if int(n) > newest]:
            more = len(new) - _NEW_TASKS_NAMED
            names = ", ".join(new[:_NEW_TASKS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
            changes.append(f"New since the preview: {names}.")
        return changes


def version_of(
    subject: str, tasks: list[int], schedules: list[int], mentions: int, parents: list[int]
) -> str:
    """Return the version of a plan, given the sorted ids of the records that it changes."""
    numbers = (max(tasks, default=0), len(tasks), len(schedules), mentions, len(parents))
    return "-".join([*map(str, numbers), short_digest(subject, tasks, schedules, parents)])
