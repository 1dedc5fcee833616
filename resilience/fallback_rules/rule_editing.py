"""Operators' changes to an agent's fallback level, parameters, rules and decision tables."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import ValidationError

from resilience import limits
from resilience.access.actors import Actor, Role
from resilience.access.audit import check_reason
from resilience.authoring.json_schemas import check_against, to_text
from resilience.authoring.values import describe_problems
from resilience.db.database import now
from resilience.db.models import AgentSwitch, AuditEntry, Definition, FallbackRule
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.fallback_rules import decision_tables, rule_store
from resilience.fallback_rules.agent_list import declared_fallbacks, find_definition
from resilience.fallback_rules.rules import LEVELS, Row, Rule, Setting, Switch
from resilience.validation import check_choice, check_seconds, parse_id, storable

S = TypeVar("S", bound=Setting)


@dataclass(frozen=True)
class TableResult:
    """The result of testing a decision table on one input."""

    # None when no rule matches.
    rule: str | None
    output: Any
    milliseconds: float


def set_level(
    actor: Actor,
    agent: str,
    level: str,
    reason: str = "",
    *,
    fidelity: int | None = None,
    seconds: float | None = None,
) -> None:
    """Set an agent's fallback level, and its highest fidelity.

    With `seconds`, the change is an override that ends by itself. No `fidelity` means full
    fidelity.
    """
    actor.require(Role.OPERATOR)
    level, definition = check_choice("level", level, LEVELS), find_definition(agent)
    changes: dict[str, Any] = {"level": level, "fidelity": fidelity, "override": None}
    if seconds is not None:
        until = now() + timedelta(seconds=check_seconds("override's length", seconds))
        changes = {"override": {"level": level, "fidelity": fidelity, "until": until}}
    with rule_store.changing_controls():
        row = rule_store.switch_row(agent)
        switch = changed(Switch, row.definition, changes)
        _check_switch(definition, switch)
        rule_store.write(row, switch, actor.name, "set level", check_reason(reason))


def set_parameters(actor: Actor, agent: str, values: Mapping[str, Any], reason: str = "") -> None:
    """Set some of an agent's parameters, and leave the others as they are.

    A parameter that is set to its default follows the code's default from then on.
    """
    actor.require(Role.OPERATOR)
    definition = find_definition(agent)
    defaults = check_parameters(definition, values)
    with rule_store.changing_controls():
        row = rule_store.switch_row(agent)
        merged = Switch.model_validate_json(row.definition).parameters | dict(values)
        own = {
            name: value
            for name, value in merged.items()
            if name not in defaults or value != defaults[name]
        }
        switch = changed(Switch, row.definition, {"parameters": own})
        rule_store.write(row, switch, actor.name, "set parameters", check_reason(reason))


def change_rule(
    actor: Actor,
    agent: str,
    name: str,
    changes: Mapping[str, Any],
    reason: str = "",
    *,
    revision: int | None = None,
) -> None:
    """Change some fields of the rule of the agent's fallback `name`.

    `revision` is the revision that was edited. A stale edit is refused.
    """
    actor.require(Role.OPERATOR)
    definition = find_definition(agent)
    with rule_store.changing_controls():
        row = rule_store.rule_row(agent, storable(name))
        if revision not in (None, row.revision):
            raise Conflict(f"The rule `{name}` has changed since you opened it.")
        # Turning a rule on or off also ends its automatic pause.
        unpaused = {"paused": ""} if "enabled" in changes else {}
        rule = checked_rule(definition, row, {**unpaused, **changes})
        rule_store.write(row, rule, actor.name, "change rule", check_reason(reason))


def revert_change(actor: Actor, agent: str, change_id: str | int, reason: str = "") -> None:
    """Undo one change in an agent's history.

    Only the fields that it changed are reset, so later changes to other fields stay.
    """
    actor.require(Role.OPERATOR)
    definition, number = find_definition(agent), parse_id("change", change_id)
    entry = AuditEntry.objects.filter(id=number, task_id=None).first()
    name = entry.target.partition(f"rule {agent} ")[2] if entry else ""
    if entry is None or entry.target != rule_store.target_of(agent, name):
        raise NotFound(f"`{agent}` has no change {number}.")
    kind: type[Rule | Switch] = Rule if name else Switch
    before, after = (
        kind.model_validate_json(text).model_dump() for text in (entry.before, entry.after)
    )
    undone = {field: value for field, value in before.items() if after[field] != value}
    with rule_store.changing_controls():
        row: FallbackRule | AgentSwitch = (
            rule_store.rule_row(agent, name) if name else rule_store.switch_row(agent)
        )
        value: Rule | Switch
        if isinstance(row, FallbackRule):
            value = checked_rule(definition, row, undone)
        else:
            if "parameters" in undone:
                old, new, current = (
                    before["parameters"],
                    after["parameters"],
                    json.loads(row.definition),
                )
                touched = {key for key in old | new if old.get(key) != new.get(key)}
                kept = {k: v for k, v in current.get("parameters", {}).items() if k not in touched}
                undone["parameters"] = kept | {k: v for k, v in old.items() if k in touched}
            value = changed(Switch, row.definition, undone)
            _check_switch(definition, value)
        rule_store.write(
            row, value, actor.name, "revert", check_reason(reason) or f"Change {number}."
        )


def try_table(actor: Actor, agent: str, name: str, arguments: Any, rows: Any = None) -> TableResult:
    """Evaluate a decision table on `arguments`, and save nothing.

    It uses `rows` if they are given, after checking them as for a save, and otherwise the current
    rows.
    """
    actor.require(Role.VIEWER if rows is None else Role.OPERATOR)
    definition = find_definition(agent)
    rule = checked_rule(
        definition,
        rule_store.rule_row(agent, storable(name)),
        {} if rows is None else {"rows": rows},
    )
    declared = declared_fallbacks(definition)[name]
    if declared["kind"] != "table":
        raise InvalidValue(f"The fallback `{name}` is not a decision table.")
    check_against(definition.input_schema, arguments, "The input")
    table = [Row(**row) for row in declared["rows"]] if rule.rows is None else rule.rows
    schema = json.loads(definition.input_schema)
    decision_tables.check_conditions(table, schema)
    given = json.loads(definition.abilities)["defaults"] | _with_defaults(schema, arguments, schema)
    began = time.perf_counter()
    row = decision_tables.first_match(table, given)
    took = round((time.perf_counter() - began) * 1_000, 3)
    return TableResult(row.name, row.then, took) if row else TableResult(None, None, took)


def changed(kind: type[S], stored: str, changes: Mapping[str, Any]) -> S:
    """Apply `changes` to a setting's stored JSON, and return the validated setting."""
    try:
        setting = kind.model_validate({**json.loads(stored), **changes})
    except ValidationError as error:
        raise InvalidValue(
            f"That is not valid: {describe_problems(error, kind.model_fields)}."
        ) from None
    if len(to_text(setting.model_dump(mode="json"), "The setting")) > limits.SETTING_BYTES:
        raise InvalidValue(f"The setting is over the limit of {limits.SETTING_BYTES // 2**20} MiB.")
    return setting


def checked_rule(definition: Definition, row: FallbackRule, changes: Mapping[str, Any]) -> Rule:
    """Apply `changes` to a stored rule, check it against the agent's definition, and return it."""
    declared = declared_fallbacks(definition)
    if row.name not in declared:
        known = ", ".join(declared) or "none"
        raise NotFound(f"`{definition.name}` has no fallback `{row.name[:200]}`. It has: {known}.")
    rule = changed(Rule, row.definition, changes)
    if rule.rows is None or "rows" not in changes:
        return rule
    if declared[row.name]["kind"] != "table":
        raise InvalidValue(f"The fallback `{row.name}` is not a decision table, so it has no rows.")
    decision_tables.check_conditions(rule.rows, json.loads(definition.input_schema))
    for one in rule.rows:
        check_against(definition.output_schema, one.then, f"The output of the rule `{one.name}`")
    is_as_declared = [one.model_dump(mode="json") for one in rule.rows] == declared[row.name][
        "rows"
    ]
    return rule.model_copy(update={"rows": None}) if is_as_declared else rule


def _check_switch(definition: Definition, switch: Switch) -> None:
    setting, rules = switch.at(now()), rule_store.stored_controls(definition.name).rules
    check_level(definition, setting.level, setting.fidelity, rules)


def check_level(
    definition: Definition, level: str | None, fidelity: int | None, rules: Mapping[str, Rule]
) -> None:
    """Raise an error unless the agent has this fidelity, and a usable fallback for this level."""
    declared, name = declared_fallbacks(definition), definition.name
    if level not in (None, "auto", "off"):
        in_layer = [
            rules.get(rule, Rule()) for rule, one in declared.items() if one["layer"] == level
        ]
        if not in_layer:
            layers = ", ".join(dict.fromkeys(one["layer"] for one in declared.values())) or "none"
            raise InvalidValue(f"`{name}` has no {level} fallback. Its layers: {layers}.")
        if not any(rule.enabled and not rule.paused for rule in in_layer):
            raise Conflict(
                f"Every {level} fallback of `{name}` is off or paused. Turn one on first."
            )
    most = max((len(one.get("levels", ())) for one in declared.values()), default=0)
    if fidelity is not None and fidelity > most:
        raise InvalidValue(f"`{name}` declares {most or 'no'} levels of fidelity.")


def check_parameters(definition: Definition, values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate values for an agent's parameters, and return the defaults of all its parameters."""
    declared = json.loads(definition.abilities).get("parameters", {})
    for name, value in values.items():
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise InvalidValue(
                f"`{definition.name}` has no parameter `{storable(name)[:100]}`. It has: {known}."
            )
        check_against(json.dumps(declared[name]["schema"]), value, f"The parameter `{name}`")
    return {name: one["default"] for name, one in declared.items()}


def _with_defaults(schema: Any, value: Any, root: Mapping[str, Any]) -> Any:
    """Return the value as the agent would receive it, with its schema's defaults filled in."""
    if reference := schema.get("$ref"):
        schema = root["$defs"][reference.rpartition("/")[2]]
    if not isinstance(value, dict):
        return float(value) if schema.get("type") == "number" else value
    fields = schema.get("properties", {})
    defaults = {name: one["default"] for name, one in fields.items() if "default" in one}
    return defaults | {
        name: _with_defaults(fields.get(name, {}), part, root) for name, part in value.items()
    }
