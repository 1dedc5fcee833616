"""Who is asking, and what they may do."""

import getpass
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from django.db.models import Q

from resilience.errors import Forbidden


class Role(StrEnum):
    """Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class StepRevision(NamedTuple):
    task_id: int
    path: str
    revision: int


@dataclass(frozen=True)
class Actor:
    name: str
    role: Role
    # A token's scope: it reaches the tasks of these workflows, and nothing else.
    workflows: frozenset[str] = frozenset()
    is_local: bool = False
    # Whose token it is, if it is anybody's.
    owner: str = ""
    # The users who have seen a token's secret, because they made it or the token that made it.
    makers: frozenset[str] = frozenset()
    # The approved edits that a second person has agreed to give up for this action.
    may_discard: frozenset[StepRevision] = frozenset()

    @classmethod
    def local(cls) -> "Actor":
        """Whoever can run code with the database's credentials can do anything already."""
        try:
            return cls(getpass.getuser(), Role.ADMIN, is_local=True)
        except (KeyError, OSError):
            return cls("local", Role.ADMIN, is_local=True)

    @property
    def token_id(self) -> int | None:
        """Read from the name, which is all that a stored job or proposal keeps of its author."""
        found = re.search(r" \(token (\d+)\)$", self.name)
        return int(found[1]) if found else None

    @property
    def person(self) -> str:
        """A user and their tokens are one person. A token with no owner is nobody."""
        return self.owner if self.token_id else self.name

    @property
    def people(self) -> frozenset[str]:
        """Everyone who may be behind it. None of them is a second person to it."""
        return (self.makers | {self.person}) - {""}

    def may(self, role: Role) -> bool:
        return list(Role).index(self.role) >= list(Role).index(role)

    def require(self, role: Role) -> None:
        """For what is not about one workflow, and so is outside every scope."""
        self.require_role(role)
        if self.workflows:
            raise self._out_of_scope()

    def require_role(self, role: Role) -> None:
        """For an operation that sees to the scope itself."""
        if not self.may(role):
            raise Forbidden(
                f"That needs the {role} role, and {self.name} has the {self.role} role."
            )

    def require_workflow(self, workflow: str) -> None:
        if self.workflows and workflow not in self.workflows:
            raise self._out_of_scope()

    def in_scope(self, field: str) -> Q:
        return Q(**{f"{field}__in": self.workflows}) if self.workflows else Q()

    def _out_of_scope(self) -> Forbidden:
        names = ", ".join(sorted(self.workflows))
        return Forbidden(f"{self.name} reaches only the tasks of: {names}.")


def token_name(label: str, token_id: int) -> str:
    """No user can have such a name, since a user's name has no spaces."""
    return f"{label} (token {token_id})"


def may_watch(actor: Actor | None) -> bool:
    """Live updates name the tasks of every workflow, so they are outside every scope."""
    return actor is not None and actor.may(Role.VIEWER) and not actor.workflows
