"""The child tasks that a pass waits for, so that a wake-up costs one query for all of them."""

import threading

from resilience.db import statements
from resilience.db.database import database


class OpenChildren:
    """Knows which of a task's children had not ended when the task was last woken.

    A child that ends wakes its parent. So a child that was open at some count of wake-ups needs no
    new look until that count has changed.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By child: the count of wake-ups, as it was just before the child was seen to be open.
        self._open_at: dict[int, int] = {}

    def add(self, child_id: int, wakeups: int) -> None:
        self._open_at[child_id] = wakeups

    def has(self, child_id: int, wakeups: int) -> bool:
        """Whether the child is known to be open, now that the task has been woken this often."""
        with self._lock:
            if self._open_at.get(child_id, wakeups) < wakeups:
                asked = list(self._open_at)
                rows = database().execute(statements.OPEN_TASKS, (asked,))
                self._open_at.update((one, wakeups) for (one,) in rows)
                for ended in set(asked).difference(one for (one,) in rows):
                    del self._open_at[ended]
            return child_id in self._open_at
