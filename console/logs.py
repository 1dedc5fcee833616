"""Logging for long-running processes: secrets are redacted, and each line has its task's ids."""

import json
import logging
import os
from datetime import UTC, datetime

from resilience.authoring.context import TaskLogFilter
from resilience.errors import SetupError
from resilience.redaction import clean, mask_fields

_LONGEST_ENTRY = 32_000
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        ids = "".join(
            f" {name}={value}"
            for name in ("trace_id", "task_id")
            if (value := vars(record).get(name))
        )
        # Each line of a traceback gets the ids too, so that a search for an id finds all of it.
        return "\n".join(
            line + ids for line in clean(super().format(record), _LONGEST_ENTRY).split("\n")
        )


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            name: value
            for name, value in vars(record).items()
            if name not in _STANDARD_FIELDS and value != ""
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
    """Log to standard error, as text or JSON according to `RESILIENCE_LOG_FORMAT`."""
    formats = {"text": _TextFormatter, "json": _JsonFormatter}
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
