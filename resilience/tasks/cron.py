"""Checks cron expressions and time zones, and works out when a schedule is next due."""

from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from resilience.errors import InvalidValue
from resilience.validation import check_label

_FIELDS = 5


@cache
def zone_names() -> dict[str, str]:
    """Return the time zones' names, keyed by lower case.

    `localtime` is left out, since hosts differ.
    """
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def check_zone(zone: str) -> str:
    """Return the standard spelling of a time zone's name, or raise `InvalidValue`."""
    if found := zone_names().get(check_label("time zone", zone).strip().lower()):
        return found
    raise InvalidValue(f"{zone!r} is not a time zone. Write one like Europe/Berlin, or UTC.")


def check_cron(cron: str, moment: datetime) -> str:
    """Return the cron expression with tidy spacing.

    Raise `InvalidValue` if it is wrong or never due.
    """
    fields = check_label("cron expression", cron).split()
    if len(fields) != _FIELDS:
        raise InvalidValue(
            "A cron expression has five fields: minute, hour, day, month and weekday."
        )
    tidy = " ".join(fields)
    try:
        if next_due(tidy, "UTC", moment) is None:
            raise InvalidValue(f"The cron expression `{tidy}` is never due.")
    except CronSimError as error:
        raise InvalidValue(f"The cron expression `{tidy}` is not valid: {error}.") from None
    return tidy


def next_due(cron: str, zone: str, after: datetime) -> datetime | None:
    """Return the first time after `after` at which the expression is due, or None if it never is.

    When clocks change, a daily time that is skipped or comes twice is still due just once.
    """
    due = next(CronSim(cron, after.astimezone(ZoneInfo(zone))), None)
    return due and due.astimezone(UTC)


def in_words(cron: str, moment: datetime) -> str:
    """Return a description of the cron expression in English."""
    return CronSim(cron, moment).explain()
