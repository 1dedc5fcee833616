"""The log of a long-running process: redacted, and with a task's ids on each of its lines."""

import json
import logging
import os
from datetime import UTC, datetime

from resilience.authoring.context import TaskLogFilter
from resilience.errors import SetupError
from resilience.redaction import clean, mask_fields

_LONGEST_ENTRY = 32_000
_USUAL_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _AsText(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        ids = "".join(
            f" {name}={value}"
            for name in ("trace_id", "task_id")
            if (value := vars(record).get(name))
        )
        # On each line of a traceback too, so that a search for the id finds all of it.
        return "\n".join(
            line + ids for line in clean(super().format(record), _LONGEST_ENTRY).split("\n")
        )


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            name: value
            for name, value in vars(record).items()
            if name not in _USUAL_FIELDS and value != ""
        }
        fields |= {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        plain = {
            k: v if isinstance(v, int | None) else clean(str(v), _LONGEST_ENTRY)
            for k, v in fields.items()
        }
        return mask_fields(json.dumps(plain))


def configure_logging() -> None:
    formats = {"text": _AsText, "json": _AsJson}
    if (
        chosen := os.environ.get("RESILIENCE_LOG_FORMAT", "").strip().lower() or "text"
    ) not in formats:
        raise SetupError("RESILIENCE_LOG_FORMAT must be text or json.")
    handler = logging.StreamHandler()
    handler.addFilter(TaskLogFilter())
    handler.setFormatter(formats[chosen]())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    for chatty in ("celery", "kombu", "uvicorn", "httpx", "httpx2"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # The engine reports an outage once, where the pool reports every connection.
    for repetitive in ("psycopg", "django.request"):
        logging.getLogger(repetitive).setLevel(logging.ERROR)
