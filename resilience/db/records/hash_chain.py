"""The hash chain by which each record of a task commits to the records written before it.

A record's `follows` names the heads of the chain: the records that nothing else followed when it
was written. Steps run side by side, so there may be several heads, as in a Git history.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from resilience.hashing import digest

_NAME_LENGTH = 24


class Link(NamedTuple):
    """One record's place in the chain."""

    # A hash that covers `follows`, so that nobody can hide a gap by changing that.
    name: str
    follows: str = ""
    path: str = ""
    # Only a ledger entry changes in place, and each change raises this.
    revision: int = 0

    @property
    def reference(self) -> str:
        """The text by which a later record's `follows` names this record."""
        return f"{self.name}.{self.revision}" if self.revision else self.name


def name_of(content: str) -> str:
    """Return the short hash that names a link with this content."""
    return digest(content)[:_NAME_LENGTH]


def task_link(identity: str) -> Link:
    """Return the link that begins a task's own chain, and represents the task in its parent's."""
    return Link(name_of(f"task {identity}"))


class Chain:
    """The heads of one task's chain. Threads share it: each operation on the set is atomic."""

    def __init__(self, heads: Iterable[str] = ()) -> None:
        self._heads = set(heads)

    @property
    def heads(self) -> str:
        """The references of the heads, with spaces between, for the next record's `follows`."""
        return " ".join(self._heads)

    def add(self, link: Link) -> None:
        """Make a record a head. It must be committed before any record that will follow it."""
        # Add before removing, so that another thread never sees too few heads.
        self._heads.add(link.reference)
        self._heads.difference_update(link.follows.split())

    def join(self, heads: Iterable[str]) -> None:
        """Add the heads that someone else has signed, whose records are committed."""
        self._heads.update(heads)


def heads_of(links: Collection[Link]) -> list[str]:
    """Return the references of the links that no other link follows."""
    followed = {reference for link in links for reference in link.follows.split()}
    return [link.reference for link in links if link.reference not in followed]


def gaps_in(links: Collection[Link]) -> dict[str, Link]:
    """Return each reference to a record that is missing or out of date, with a link that has it."""
    present = {link.name: link.revision for link in links}

    def is_present(reference: str) -> bool:
        name, _, revision = reference.partition(".")
        # Compare as text, since whoever changed a record may have left no number there.
        return name in present and revision.zfill(12) <= f"{present[name]:012}"

    return {one: link for link in links for one in link.follows.split() if not is_present(one)}
