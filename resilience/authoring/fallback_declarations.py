"""The methods with which an agent or a tool declares its fallbacks, and their validation."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from pydantic import TypeAdapter, ValidationError

from resilience import limits
from resilience.authoring.contracts import by_name
from resilience.authoring.definitions import Durable, P, R, registry
from resilience.authoring.fallbacks import (
    Fallback,
    Fidelity,
    Ladder,
    LadderModel,
    LastGood,
    Levels,
    Route,
    Skip,
    Substitute,
    Table,
)
from resilience.authoring.functions.methods import MethodContract
from resilience.authoring.values import describe_problems
from resilience.authoring.workflows import Workflow
from resilience.diagnosis.causes import Layer
from resilience.errors import InvalidValue, UsageError
from resilience.fallback_rules import decision_tables
from resilience.fallback_rules.rules import Row
from resilience.validation import Duration, check_label, check_name, check_seconds
from resilience.value_notes import plain_json

F = TypeVar("F", bound=Callable[..., Any])
LayerName = Literal["input", "path", "output", "capability"]

# The delays before each retry of a failed refresh, as multiples of `refresh_after`.
_REFRESH_TRIES = (2, 4, 8)


class FallbackOptions(TypedDict, total=False):
    """The options that most fallbacks take. `Degradable.fallback` describes them."""

    cost_ms: float
    weight: float
    notice: str
    refresh_after: Duration


class SubstituteOptions(FallbackOptions, total=False):
    """The options of `@step.fallback`, which also configure the fallback's own step."""

    name: str
    timeout: Duration | None
    attempts: int


class Degradable(Durable[P, R]):
    """An agent or a tool, seen as something that can have fallbacks."""

    # A list, so that the copies that `options` makes see later declarations too.
    fallbacks: list[Fallback]
    ladder_model: LadderModel | None = None
    _fallbacks_checked = -1

    def fallback(self, layer: LayerName, /, **terms: Unpack[SubstituteOptions]) -> Callable[[F], F]:
        """Declare a function, agent or tool that answers when this step cannot.

            @write_brief.fallback("path", notice="Headlines only.")
            def headlines_only(symbol: str) -> str: ...

        The fallback takes the same arguments as the step. It may raise `NoAnswer` to let the next
        fallback try.

        - `weight`: how well it replaces the step, from 0 to 1. The highest is tried first.
        - `cost_ms`: the milliseconds that it needs. It is not tried if less time remains.
        - `notice`: a message for the end user.
        - `refresh_after`: how long after it answers to fetch a fresh value in a new task.
        - `name`, `timeout`, `attempts`: as for `@agent`, if the fallback is a plain function.
        """
        if layer not in list(Layer):
            raise UsageError(
                f"Write @{self.name}.fallback(LAYER), with one of: {', '.join(Layer)}."
            )
        given: dict[str, Any] = dict(terms)
        options: dict[str, Any] = {
            name: given.pop(name) for name in ("name", "timeout", "attempts") if name in given
        }

        def declare(function: F) -> F:
            step = self._as_substitute(function, options)
            self._declare(Substitute, step.name, Layer(layer), given, step=step)
            return function

        return declare

    def fallback_table(
        self, name: str, rows: Sequence[Mapping[str, Any]] = (), /, **terms: Unpack[FallbackOptions]
    ) -> None:
        """Declare a decision table that answers when this step cannot. Operators can edit it.

        Each row has a `name`, a condition `when` and an output `then`. The first row whose
        condition is true gives the answer. The keyword options are those of `fallback`.
        """
        try:
            read = TypeAdapter(tuple[Row, ...]).validate_python(rows)
        except ValidationError as error:
            raise UsageError(
                f"The table `{name}` is not valid: {describe_problems(error)}."
            ) from None
        self._declare(Table, name, Layer.INPUT, terms, rows=read)

    def fallback_last_good(self, *, max_age: Duration, **terms: Unpack[FallbackOptions]) -> None:
        """Declare that the step's last good output answers when the step cannot.

        The output must be for the same input and subject, and no older than `max_age`. The other
        keyword options are those of `fallback`.
        """
        seconds = check_seconds("maximum age", max_age)
        self._declare(LastGood, "last_good", Layer.PATH, terms, max_age=seconds)

    def fallback_fidelity(
        self, *levels: Sequence[str], confidence: str | None = None, notice: str = ""
    ) -> None:
        """Declare which output fields to keep when the whole output cannot be had.

            give_opinion.fallback_fidelity(["answer"], ["statutes"], ["cases"])

        Give two to five levels, each as the list of fields that it adds. The first level's fields
        are essential. `confidence` names a field whose value is lowered when fields are dropped.
        """
        read = Levels.of(levels, confidence)
        self._declare(Fidelity, "fidelity", Layer.OUTPUT, {"notice": notice}, levels=read)

    def fallback_ladder(
        self,
        *models: str,
        start: str | None = None,
        routes: Mapping[str, Route] | None = None,
        step_up_below: float | None = None,
        confidence: str = "confidence",
        **terms: Unpack[FallbackOptions],
    ) -> None:
        """Declare the models that this agent can run on, from the lightest to the heaviest.

            answer_ticket.fallback_ladder("small", "medium", "large", start="medium")

        The agent starts on the first model in `routes` whose keywords or function match the input,
        or else on `start`, or else on the heaviest. If it fails, it runs on another model. It also
        moves to a heavier model if the output field that `confidence` names is below
        `step_up_below`.
        """
        routes = {
            m: [route] if isinstance(route, str) else route for m, route in (routes or {}).items()
        }
        if len(set(models)) != len(models) or len(models) < 2:
            raise UsageError(f"The ladder of `{self.name}` needs two models or more, each once.")
        for model in {start or models[-1], *routes} - set(models):
            raise UsageError(f"`{model}` is not on the ladder of `{self.name}`.")
        names = dict.fromkeys(self.contract.parameter_names)
        if any(
            callable(route) and by_name(route, names, skip=0) is None for route in routes.values()
        ):
            raise UsageError(f"A route of `{self.name}` takes any of: {', '.join(names)}.")
        self._declare(
            Ladder,
            "ladder",
            Layer.CAPABILITY,
            terms,
            models=models,
            start=start or models[-1],
            routes=routes,
            step_up_below=step_up_below,
            confidence=confidence,
        )

    def check_fallbacks(self) -> None:
        """Raise `UsageError` if a fallback does not fit the step's types.

        This finds a mistake before the outage in which the fallback would first run.
        """
        if self._fallbacks_checked == len(self.fallbacks):
            return
        try:
            for fallback in self.fallbacks:
                self._check_against_types(fallback)
        except InvalidValue as error:
            raise UsageError(f"A fallback of `{self.name}` is not valid. {error}") from None
        self._fallbacks_checked = len(self.fallbacks)

    @abstractmethod
    def _as_substitute(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        """Return the step that runs `function` as a fallback."""

    @abstractmethod
    def _check_may_declare(self, fallback: Fallback) -> None:
        """Raise `UsageError` if this kind of step cannot have that fallback."""

    def _declare(
        self, kind: type[Fallback], name: str, layer: Layer, terms: Mapping[str, Any], **own: Any
    ) -> None:
        fallback = kind(name=check_name(name), layer=layer, **_checked(terms), **own)
        self._check_may_declare(fallback)
        if any(other.name == name for other in self.fallbacks):
            raise UsageError(f"`{self.name}` has two fallbacks named `{name}`.")
        self.fallbacks.append(fallback)
        if fallback.refresh_after is not None:
            registry.add(self._refresher(fallback.refresh_after))
        registry.touch()

    def _refresher(self, delay: float) -> Workflow[..., Any]:
        """Build the workflow that runs this step again after a fallback has answered."""

        def refresh(arguments: dict[str, Any]) -> Any:
            """Fetches a fresh value for a result that was degraded. It does no side effect."""
            call = self.contract.as_given(self.contract.input.decode(json.dumps(arguments)))
            return plain_json(self.contract.output.encode(self(*call.args, **call.kwargs)).text)

        later = [delay * multiple for multiple in _REFRESH_TRIES]
        workflow: Workflow[..., Any] = Workflow(
            refresh, name=f"{self.name}.refresh", resume_after=later
        )
        workflow.is_refresh = True
        return workflow

    def _check_against_types(self, fallback: Fallback) -> None:
        contract = self.contract
        names, output = contract.parameter_names, contract.output
        if isinstance(fallback, Substitute):
            other = fallback.step.contract
            if isinstance(other, MethodContract) and not (other.bound or self._is_method):
                raise InvalidValue(f"`{fallback.name}` is a method, and needs an instance.")
            names = names[self._is_method :]
            taken = other.parameter_names[isinstance(other, MethodContract) :]
            if len(taken) != len(names) and taken != [
                n for n in names if n not in contract.tunables
            ]:
                raise InvalidValue(f"`{fallback.name}` must take: {', '.join(names) or 'nothing'}.")
        elif isinstance(fallback, Table):
            decision_tables.check_conditions(fallback.rows, contract.input_schema)
            for row in fallback.rows:
                output.encode(row.then)
        elif isinstance(fallback, Fidelity):
            fallback.levels.check(contract.output_type, self.name)
        elif isinstance(fallback, Ladder) and fallback.step_up_below is not None:
            if fallback.confidence not in output.schema().get("properties", ()):
                raise InvalidValue(
                    f"The output has no field `{fallback.confidence}`, which `step_up_below` needs."
                )
        elif isinstance(fallback, Skip):
            try:
                output.encode(None)
            except InvalidValue:
                raise InvalidValue(
                    "A skipped agent returns None. Add `| None` to its return type."
                ) from None


def _checked(terms: Mapping[str, Any]) -> dict[str, Any]:
    checks: dict[str, Callable[[Any], Any]] = {
        "cost_ms": lambda value: check_seconds("cost in ms", value, allow_zero=True),
        "weight": _check_weight,
        "notice": lambda text: text and check_label("notice", text, limits.REASON_LENGTH),
        "refresh_after": lambda value: check_seconds("delay of a refresh", value),
    }
    for name in terms.keys() - checks.keys():
        raise UsageError(f"A fallback has no `{name}`. It takes: {', '.join(checks)}.")
    return {name: checks[name](value) for name, value in terms.items()}


def _check_weight(weight: Any) -> float:
    if not isinstance(weight, int | float) or not 0 <= weight <= 1:
        raise InvalidValue("The weight must be from 0 to 1.")
    return float(weight)
