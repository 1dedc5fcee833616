"""Put a task's ids on the lines that are logged for it."""

import logging

from resilience.authoring.runtime import active_scope


class TaskLogFilter(logging.Filter):
    """On a handler, it gives each record `trace_id`, `task_id` and `step`: empty outside a task."""

    def filter(self, record: logging.LogRecord) -> bool:
        scope = active_scope.get()
        ids = (scope.trace_id, scope.task_id, scope.path) if scope else ("", "", "")
        for name, value in zip(("trace_id", "task_id", "step"), ids, strict=True):
            vars(record).setdefault(name, value)
        return True
