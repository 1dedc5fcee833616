"""`dependency`: declare a service that steps call, with its limits and its credentials."""

import inspect
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from pydantic import SecretStr

from resilience.dependencies.breakers import Limits
from resilience.dependencies.keys_in_use import KeyPlace, note_key
from resilience.errors import MissingCredential, UsageError
from resilience.redaction import remember_secret
from resilience.validation import Duration, check_amount, check_count, check_label, check_seconds

T = TypeVar("T")
F = TypeVar("F", bound=Callable[[], Any])

_CACHE_SECONDS = 300.0


def usable_key(text: str, owner: str, source: str) -> str:
    """Return an API key without surrounding spaces, and register it for redaction.

    Raise `MissingCredential`, naming `owner` and `source`, if the key is empty or is not printable
    ASCII.
    """
    remember_secret(key := text.strip())
    if not (key.isascii() and key.isprintable() and key):
        raise MissingCredential(f"{owner} finds no usable key in {source}.")
    return key


class Credentials(Generic[T]):
    """A dependency's cached credentials. Call this object to get the current value.

    The value is read again after the service refuses it, after a repair, and after five minutes.
    """

    def __init__(self, read: Callable[[], T], place: KeyPlace) -> None:
        self._read = read
        self._place = place
        self._lock = threading.Lock()
        self._value: T | None = None
        self._read_at = float("-inf")
        self._changed_at = float("-inf")

    def __call__(self) -> T:
        return self._read_if_older_than(time.monotonic() - _CACHE_SECONDS)

    def forget(self) -> None:
        """Drop the cached value, so that the next call reads it again."""
        self._read_at = float("-inf")

    def changed_since(self, began: float, refused: float) -> bool:
        """Whether the credentials now differ from those that a refused call used.

        `began` and `refused` are the monotonic times at which that call began and was refused.
        """
        self._read_if_older_than(refused)
        return self._changed_at > began

    def _read_if_older_than(self, moment: float) -> T:
        with self._lock:
            if self._read_at < moment:
                began, value = time.monotonic(), self._read()
                remember_secret(value)
                note_key(self._place, value)
                if self._value is not None and value != self._value:
                    self._changed_at = time.monotonic()
                self._value, self._read_at = value, began
            return self._value  # type: ignore[return-value]


class DependencyOptions(TypedDict, total=False):
    """The keyword options of `dependency`."""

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
    """Validate the keyword options of `dependency`, and return them normalised."""
    for name in given.keys() - _CHECKS.keys():
        raise UsageError(f"A dependency has no `{name}`. It takes: {', '.join(_CHECKS)}.")
    return {name: _CHECKS[name](value) for name, value in given.items()}


class Dependency:
    """A named service that steps call. Get one from `dependency(name)`.

    All workers share the service's circuit breaker and limits.
    """

    def __init__(self, name: str) -> None:
        self.name = check_label("dependency", name)
        self.limits = Limits()
        self.key: Credentials[Any] | None = None
        self.repair_hook: Callable[[], Any] | None = None

    def __repr__(self) -> str:
        return f"<dependency {self.name}>"

    def credentials(self, read: Callable[[], T]) -> Credentials[T]:
        """Declare the function that reads the service's key. Use this as a decorator.

        Each worker calls the function and caches the value, and calls it again when the service
        refuses the key. Call the decorated function to get the current value.
        """
        if inspect.iscoroutinefunction(read):
            raise UsageError(f"The credentials of `{self.name}` must be read by a plain `def`.")
        self.key = key = Credentials(read, KeyPlace(self.name))
        return key

    def bearer(self, variable: str | None) -> str:
        """Return the key as text, from `credentials` or else from the environment variable.

        Return "" if there is no `credentials` function and `variable` is None.
        """
        if self.key:
            given = self.key()
            key = given.get_secret_value() if isinstance(given, SecretStr) else str(given)
            return usable_key(key, f"`{self.name}`", "its `credentials`")
        if variable:
            note_key(KeyPlace(self.name, variable=variable), key := os.environ.get(variable, ""))
            return usable_key(key, f"`{self.name}`", f"${variable}")
        return ""

    def repair(self, function: F) -> F:
        """Declare the function that renews a refused key. Use this as a decorator.

        One worker runs the function, and the other workers wait for it.
        """
        self.repair_hook = function
        return function


_named: dict[str, Dependency] = {}


def dependency(name: str, **limits: Unpack[DependencyOptions]) -> Dependency:
    """Return the dependency with this name, and set any limits that are given.

        payments = dependency("payments", rate=20, concurrency=5)

    Every step and model that names the dependency shares its circuit breaker and these limits:

    - `rate`: the most calls per second.
    - `concurrency`: the most calls at once.
    - `retry_rate`: the most retries per second.
    - `opens_after`: the number of failures in a row that opens the breaker.
    - `probe_every`: the longest pause between two probes of an open breaker.
    - `patience`: how long an outage may last before steps fail instead of waiting.
    """
    found = dependency_named(name)
    found.limits = found.limits._replace(**checked_limits(limits))
    return found


def dependency_named(name: "str | Dependency") -> Dependency:
    """Return the dependency with this name, and create it if it is new."""
    if isinstance(name, Dependency):
        return name
    return _named.get(name) or _named.setdefault(name, Dependency(name))


def declared_dependencies() -> list[Dependency]:
    """Return every dependency that this process has declared or named."""
    return list(_named.values())
