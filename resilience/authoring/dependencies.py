"""`dependency`: a service that steps call, with its limits, its credentials and its repair."""

import inspect
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from pydantic import SecretStr

from resilience.dependencies.breakers import Limits
from resilience.errors import MissingCredential, UsageError
from resilience.redaction import remember_secret
from resilience.validation import Duration, check_amount, check_count, check_label, check_seconds

T = TypeVar("T")
F = TypeVar("F", bound=Callable[[], Any])

_KEPT_SECONDS = 300.0


def usable_key(text: str, owner: str, source: str) -> str:
    remember_secret(key := text.strip())
    if not (key.isascii() and key.isprintable() and key):
        raise MissingCredential(f"{owner} finds no usable key in {source}.")
    return key


class Credentials(Generic[T]):
    """Call it for the current value. It is read again after a refusal or a repair, and when old."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._value: T | None = None
        self._read_at = float("-inf")
        self._changed_at = float("-inf")

    def __call__(self) -> T:
        return self._unless_read_since(time.monotonic() - _KEPT_SECONDS)

    def forget(self) -> None:
        self._read_at = float("-inf")

    def changed_since(self, began: float, refused: float) -> bool:
        """Whether a call that began and was refused at those times would now use another value."""
        self._unless_read_since(refused)
        return self._changed_at > began

    def _unless_read_since(self, moment: float) -> T:
        with self._lock:
            if self._read_at < moment:
                began, value = time.monotonic(), self._read()
                remember_secret(value)
                if self._value is not None and value != self._value:
                    self._changed_at = time.monotonic()
                self._value, self._read_at = value, began
            return self._value  # type: ignore[return-value]


class DependencyOptions(TypedDict, total=False):
    rate: float
    concurrency: int
    retry_rate: float
    opens_after: int
    probe_every: Duration
    patience: Duration


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "rate": lambda value: check_amount("rate", value),
    "concurrency": lambda value: check_count("concurrency", value, 1, 1_000_000),
    "retry_rate": lambda value: check_amount("rate of retries", value),
    "opens_after": lambda value: check_count("number of failures", value, 1, 10**9),
    "probe_every": lambda value: check_seconds("time between probes", value),
    "patience": lambda value: check_seconds("patience", value, allow_zero=True),
}


def checked_limits(given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given.keys() - _CHECKS.keys():
        raise UsageError(f"A dependency has no `{name}`. It takes: {', '.join(_CHECKS)}.")
    return {name: _CHECKS[name](value) for name, value in given.items()}


class Dependency:
    def __init__(self, name: str) -> None:
        self.name = check_label("dependency", name)
        self.limits = Limits()
        self.key: Credentials[Any] | None = None
        self.repair_hook: Callable[[], Any] | None = None

    def __repr__(self) -> str:
        return f"<dependency {self.name}>"

    def credentials(self, read: Callable[[], T]) -> Credentials[T]:
        """Declare how to read its key. Each worker calls this, and again when a key is refused."""
        if inspect.iscoroutinefunction(read):
            raise UsageError(f"The credentials of `{self.name}` are read by a plain `def`.")
        self.key = key = Credentials(read)
        return key

    def bearer(self, variable: str | None) -> str:
        """Its key as text: from `credentials`, or else from that variable. Empty if neither."""
        if self.key:
            given = self.key()
            key = given.get_secret_value() if isinstance(given, SecretStr) else str(given)
            return usable_key(key, f"`{self.name}`", "its `credentials`")
        if variable:
            return usable_key(os.environ.get(variable, ""), f"`{self.name}`", f"${variable}")
        return ""

    def repair(self, function: F) -> F:
        """Declare how to put a refused key right. One worker runs it; the others wait for it."""
        self.repair_hook = function
        return function


_named: dict[str, Dependency] = {}


def dependency(name: str, **limits: Unpack[DependencyOptions]) -> Dependency:
    """The dependency of that name. Every step and model that names it shares its breaker."""
    found = dependency_named(name)
    found.limits = found.limits._replace(**checked_limits(limits))
    return found


def dependency_named(name: "str | Dependency") -> Dependency:
    if isinstance(name, Dependency):
        return name
    return _named.get(name) or _named.setdefault(name, Dependency(name))


def declared_dependencies() -> list[Dependency]:
    return list(_named.values())
