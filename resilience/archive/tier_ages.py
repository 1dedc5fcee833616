"""The storage tiers, and the settings for how long checkpoints stay in each."""

from dataclasses import astuple, dataclass
from enum import StrEnum

from resilience.errors import InvalidValue
from resilience.hashing import short_digest
from resilience.time_windows import DAY, HOUR
from resilience.validation import check_choice, check_count, check_seconds, write_duration

COLD_CLASSES = ("GLACIER_IR", "STANDARD_IA", "STANDARD", "GLACIER", "DEEP_ARCHIVE")
# A file in one of these storage classes takes hours to become readable.
DEEP_CLASSES = ("GLACIER", "DEEP_ARCHIVE")


class Tier(StrEnum):
    """A place that holds checkpoints: Redis (hot), the database, or the archive (warm, cold)."""

    HOT = "hot"
    DATABASE = "database"
    WARM = "warm"
    COLD = "cold"


@dataclass(frozen=True)
class Lifecycle:
    """The settings for when checkpoints move between tiers, and when tasks are deleted for good."""

    # 0 turns the cache off.
    hot_seconds: float = HOUR
    # Both ages count from when a task was last used.
    warm_after_seconds: float = DAY
    cold_after_seconds: float = 7 * DAY
    cold_class: str = COLD_CLASSES[0]
    # The limit for final deletion, which is off while both are null.
    keep_days: int | None = None
    keep_tasks: int | None = None

    @property
    def version(self) -> str:
        """A hash that differs if any of the settings does."""
        return short_digest(*astuple(self.checked()))

    @property
    def in_words(self) -> str:
        """The settings as a phrase, such as `hot for 1h, warm after 1d, ...; keeps all tasks`."""
        ages = (self.hot_seconds, self.warm_after_seconds, self.cold_after_seconds)
        hot, warm, cold = map(write_duration, ages)
        kept = f"{self.keep_days} days" if self.keep_days else f"{self.keep_tasks or 'all'} tasks"
        return f"hot for {hot}, warm after {warm}, cold after {cold}; keeps {kept}"

    def checked(self) -> "Lifecycle":
        """Return a validated copy of these settings, or raise `InvalidValue`."""
        if self.keep_days is not None and self.keep_tasks is not None:
            raise InvalidValue("Keep a number of days or a number of tasks, not both.")
        days, tasks = self.keep_days, self.keep_tasks
        return Lifecycle(
            check_seconds("time in the hot tier", self.hot_seconds, allow_zero=True),
            check_seconds("age for the warm tier", self.warm_after_seconds, allow_zero=True),
            check_seconds("age for the cold tier", self.cold_after_seconds, allow_zero=True),
            check_choice("cold class", self.cold_class, map(str.lower, COLD_CLASSES)).upper(),
            None if days is None else check_count("number of days to keep", days, 1, 36_600),
            None if tasks is None else check_count("number of tasks to keep", tasks, 1, 10**12),
        )
