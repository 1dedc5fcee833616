"""Conditions on text that heed letter case. On SQLite, `contains` and `startswith` do not."""

from django.db.models import Q, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import Exact, GreaterThan


def contains(column: str, text: str) -> Q:
    return Q(GreaterThan(StrIndex(column, Value(text)), 0))


def starts_with(column: str, text: str) -> Q:
    return Q(Exact(StrIndex(column, Value(text)), 1))


def within(path: str) -> Q:
    """The step at `path`, and those inside it."""
    return Q(path=path) | starts_with("path", f"{path}/")
