"""The caller of an operation, and the checks of their role and scope."""

import getpass
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from django.db.models import Q

from resilience.errors import Forbidden


class Role(StrEnum):
    """A level of permission. Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class StepRevision(NamedTuple):
    """The identity of one revision of a step's checkpoint."""

    task_id: int
    path: str
    revision: int


@dataclass(frozen=True)
class Actor:
    """The user, token or local process that calls an operation, with its role and scope."""

    name: str
    role: Role
    # A token's scope. If it is not empty, the token can access only these workflows' tasks.
    workflows: frozenset[str] = frozenset()
    is_local: bool = False
    # The user who owns the token, if it has an owner.
    owner: str = ""
    # The users who have seen a token's secret, because they made it or the token that made it.
    makers: frozenset[str] = frozenset()
    # The approved edits that a second person has agreed to give up for this action.
    may_discard: frozenset[StepRevision] = frozenset()

    @classmethod
    def local(cls) -> "Actor":
        """Return an admin actor for the account that runs this process.

        Whoever can run code with the database's credentials can do anything already.
        """
        try:
            return cls(getpass.getuser(), Role.ADMIN, is_local=True)
        except (KeyError, OSError):
            return cls("local", Role.ADMIN, is_local=True)

    @property
    def token_id(self) -> int | None:
        """The id of the actor's token, or None if the actor is not a token.

        It is read from the name, which is all that a stored job or proposal keeps of its author.
        """
        found = re.search(r" \(token (\d+)\)$", self.name)
        return int(found[1]) if found else None

    @property
    def person(self) -> str:
        """The user's name, or for a token its owner's. It is empty for a token with no owner."""
        return self.owner if self.token_id else self.name

    @property
    def people(self) -> frozenset[str]:
        """Every user who may be behind this actor. None of them can be its second approver."""
        return (self.makers | {self.person}) - {""}

    def may(self, role: Role) -> bool:
        """Whether the actor has this role or a higher one."""
        return list(Role).index(self.role) >= list(Role).index(role)

    def require(self, role: Role) -> None:
        """Raise `Forbidden` unless the actor has the role and is not limited to some workflows.

        Use this for an operation that is not about one workflow.
        """
        self.require_role(role)
        if self.workflows:
            raise self._out_of_scope()

    def require_role(self, role: Role) -> None:
        """Raise `Forbidden` unless the actor has the role.

        The caller must check the scope itself.
        """
        if not self.may(role):
            raise Forbidden(
                f"That needs the {role} role, and {self.name} has the {self.role} role."
            )

    def require_workflow(self, workflow: str) -> None:
        """Raise `Forbidden` if the workflow is outside the actor's scope."""
        if self.workflows and workflow not in self.workflows:
            raise self._out_of_scope()

    def in_scope(self, field: str) -> Q:
        """Return a filter for the rows whose `field` names a workflow in the actor's scope."""
        return Q(**{f"{field}__in": self.workflows}) if self.workflows else Q()

    def _out_of_scope(self) -> Forbidden:
        names = ", ".join(sorted(self.workflows))
        return Forbidden(f"{self.name} may access only the tasks of these workflows: {names}.")


def token_name(label: str, token_id: int) -> str:
    """Return a token's name as an actor. No user can have it, since a user's name has no spaces."""
    return f"{label} (token {token_id})"


def may_watch(actor: Actor | None) -> bool:
    """Whether the actor may receive live updates.

    They name the tasks of every workflow, so an actor that is limited to some workflows may not.
    """
    return actor is not None and actor.may(Role.VIEWER) and not actor.workflows
