"""`StateMachine`: the allowed states of an entity, which the ledger enforces across tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from resilience.authoring.runtime import runtime, step_scope
from resilience.errors import UsageError
from resilience.validation import check_label, check_name


class StateMachine:
    """The states that an entity, such as an order, can have, and the moves between them.

        orders = StateMachine("order", "pending -> paid -> refunded", "pending -> cancelled")

    A tool declares its move with `@tool(moves=orders.to(...))`, and the engine refuses a call whose
    move is not allowed. An entity that no tool has moved yet is in the first state named.
    """

    def __init__(self, name: str, *routes: str) -> None:
        self.name = check_name(name)
        listed = [[check_name(state.strip()) for state in route.split("->")] for route in routes]
        self._transitions = {step for route in listed for step in pairwise(route)}
        if not self._transitions:
            raise UsageError(f'`{name}` needs a route, such as "pending -> paid".')
        self.initial = listed[0][0]

    def to(self, state: str, *, entity: Callable[..., object]) -> "Transition":
        """Return the move to `state`, to pass as `@tool(moves=...)`.

        `entity` is a function that takes any of the tool's arguments and returns the entity's id.
        """
        sources = frozenset(source for source, target in self._transitions if target == state)
        if not sources:
            raise UsageError(f"No route of `{self.name}` leads to `{state}`.")
        return Transition(self, sources, state, entity)

    def state_of(self, entity_id: object) -> str:
        """Return an entity's state after its last finished move.

        The state can change between passes, so a workflow or an agent cannot call this. Call it in
        a guard, in a side effect or outside a task.
        """
        if step_scope():
            raise UsageError(
                "A state can change between passes. Read it in a guard, or in a tool's own body."
            )
        return runtime().entity_state(self.entity(entity_id)) or self.initial

    def entity(self, entity_id: object) -> str:
        """Return the name under which the ledger records an entity, such as `order 17`."""
        return f"{self.name} {identifier('entity id', entity_id)}"


@dataclass(frozen=True)
class Transition:
    """The move that a tool makes in a state machine: to `target`, from any of `sources`."""

    machine: StateMachine
    sources: frozenset[str]
    target: str
    entity: Callable[..., object]


def identifier(what: str, value: object) -> str:
    """Return a business key or an entity id as text. Refuse None and empty text."""
    # `str` would turn a missing id into "None", which every such call would then share.
    if value is None:
        raise UsageError(f"The {what} is None.")
    return check_label(what, str(value))
