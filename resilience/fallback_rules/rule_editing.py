"""Operators' changes to an agent's fallback level, parameters, rules and decision tables."""

import difflib
import json
import time
from collections.abc import Iterable, Mapping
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
from resilience.db.models import AuditEntry, Definition, FailurePattern, FallbackRule
from resilience.errors import Conflict, InvalidValue, NotFound
from resilience.fallback_rules import decision_tables, rule_store, setting_differences, table_checks
from resilience.fallback_rules.agent_list import (
    declared_fallbacks,
    find_definition,
    parameter_defaults,
    setting_values,
)
from resilience.fallback_rules.rules import LEVELS, Row, Rule, Setting, Switch
from resilience.fallback_rules.setting_differences import SettingDifference, summarize
from resilience.validation import check_choice, check_seconds, check_version, parse_id, storable

S = TypeVar("S", bound=Setting)


@dataclass(frozen=True)
class TableResult:
    """The result of testing a decision table on one input."""

    # None when no rule matches.
    rule: str | None
    output: Any
    milliseconds: float


@dataclass(frozen=True)
class MergedRule:
    """An edit of a rule, combined with the changes that others have saved since it began."""

    values: dict[str, Any]
    revision: int
    # The others' changes that the edit overwrites, because it changed the same thing.
    conflicts: list[SettingDifference]


def set_level(
    actor: Actor,
    agent: str,
    level: str,
    reason: str = "",
    *,
    fidelity: int | None = None,
    seconds: float | None = None,
    keep_end: bool = False,
    based_on: str | None = None,
) -> None:
    """Set an agent's fallback level, and its highest fidelity. No `fidelity` means full fidelity.

    With `seconds`, the change is an override that ends by itself. With `keep_end`, it replaces the
    present override, and ends when that would have ended.
    """
    actor.require(Role.OPERATOR)
    level, definition = check_choice("level", level, LEVELS), find_definition(agent)
    with rule_store.changing_controls():
        row = rule_store.switch_row(agent)
        old, until = Switch.model_validate_json(row.definition), None
        chosen = old.at(now())
        is_now = f"The level is now {chosen.level}, and the fidelity {chosen.fidelity or 'full'}."
        check_version(based_on, old.level_version, is_now)
        if keep_end:
            if not old.override or chosen is old:
                message = "The temporary level has ended. Choose how long this one lasts."
                raise InvalidValue(message).at("duration")
            until = old.override.until
        elif seconds is not None:
            until = now() + timedelta(seconds=check_seconds("override's length", seconds))
        wanted = {"level": level, "fidelity": fidelity}
        changes = (
            {"override": {**wanted, "until": until}} if until else {**wanted, "override": None}
        )
        switch = changed(Switch, row.definition, changes)
        _check_switch(definition, switch)
        rule_store.write(row, switch, actor.name, "set level", check_reason(reason))


def end_override(
    actor: Actor, agent: str, reason: str = "", *, based_on: str | None = None
) -> None:
    """End an agent's temporary level now, so that its own level and fidelity apply again."""
    actor.require(Role.OPERATOR)
    find_definition(agent)
    with rule_store.changing_controls():
        row = rule_store.switch_row(agent)
        old = Switch.model_validate_json(row.definition)
        check_version(based_on, old.level_version, f"The level is now {old.at(now()).level}.")
        switch = old.model_copy(update={"override": None})
        rule_store.write(row, switch, actor.name, "set level", check_reason(reason))


def set_parameters(
    actor: Actor,
    agent: str,
    values: Mapping[str, Any],
    reason: str = "",
    *,
    based_on: str | None = None,
) -> None:
    """Set some of an agent's parameters, and leave the others as they are.

    A parameter that is set to its default follows the code's default from then on.
    """
    actor.require(Role.OPERATOR)
    definition = find_definition(agent)
    check_parameters(definition, values)
    with rule_store.changing_controls():
        row = rule_store.switch_row(agent)
        old = Switch.model_validate_json(row.definition)
        check_parameters_version(definition, old, based_on)
        switch = switch_with(
            definition, row.definition, {"parameters": old.parameters | {**values}}
        )
        rule_store.write(row, switch, actor.name, "set parameters", check_reason(reason))


def change_rule(
    actor: Actor,
    agent: str,
    name: str,
    changes: Mapping[str, Any],
    reason: str = "",
    *,
    based_on: str | None = None,
) -> None:
    """Change some fields of the rule of the agent's fallback `name`.

    `based_on` is the revision that was edited. A stale edit is refused.
    """
    actor.require(Role.OPERATOR)
    definition = find_definition(agent)
    with rule_store.changing_controls():
        row = rule_store.rule_row(agent, storable(name))
        check_rule_version(definition, row, based_on)
        # Turning a rule on or off also ends its automatic pause.
        unpaused = {"paused": ""} if "enabled" in changes else {}
        rule = checked_rule(definition, row, {**unpaused, **changes})
        rule_store.write(row, rule, actor.name, "change rule", check_reason(reason))


def merge_rule(
    actor: Actor, agent: str, name: str, changes: Mapping[str, Any], based_on: str
) -> MergedRule | None:
    """Combine an edit of the revision `based_on` with what was saved since, and save nothing.

    Returns None if that revision is not known.
    """
    actor.require(Role.OPERATOR)
    definition, row = find_definition(agent), rule_store.rule_row(agent, storable(name))
    if not (since := _changes_since(row, based_on)):
        return None
    base, current = (
        setting_values(definition, name, text) for text in (since[0].before, row.definition)
    )
    sides = (base, base | dict(changes), current)
    return MergedRule(
        setting_differences.merge(*sides), row.revision, setting_differences.conflicts(*sides)
    )


def revert_change(
    actor: Actor, agent: str, change_id: str | int, reason: str = ""
) -> list[SettingDifference]:
    """Undo one change in an agent's history, and return what that altered.

    Later changes to other fields, parameters and table rows stay. If a later change has altered the
    same thing again, the revert is refused.
    """
    actor.require(Role.OPERATOR)
    definition, number = find_definition(agent), parse_id("change", change_id)
    entry = AuditEntry.objects.filter(id=number, task_id=None).first()
    name = entry.target.partition(f"rule {agent} ")[2] if entry else ""
    if entry is None or entry.target != rule_store.target_of(agent, name):
        raise NotFound(f"`{agent}` has no change {number}.")
    with rule_store.changing_controls():
        row = rule_store.rule_row(agent, name) if name else rule_store.switch_row(agent)
        after, before, current = (
            setting_values(definition, name, text)
            for text in (entry.after, entry.before, row.definition)
        )
        if later := setting_differences.conflicts(after, before, current):
            raise Conflict(
                f"Nothing was reverted, because that would also undo a later change "
                f"({summarize(later)}). Revert the later change first."
            )
        undone = setting_differences.merge(after, before, current)
        value: Rule | Switch
        if isinstance(row, FallbackRule):
            value = checked_rule(definition, row, undone)
        else:
            value = switch_with(definition, row.definition, undone)
            if value.at(now()).level != Switch.model_validate(current).at(now()).level:
                _check_switch(definition, value)
        why = check_reason(reason) or f"Change {number}."
        rule_store.write(row, value, actor.name, "revert", why)
    return setting_differences.differences(current, undone)


def try_table(actor: Actor, agent: str, name: str, arguments: Any, rows: Any = None) -> TableResult:
    """Evaluate a decision table on `arguments`, and save nothing.

    It uses `rows` if they are given, after checking them as for a save, and otherwise the current
    rows.
    """
    actor.require(Role.VIEWER if rows is None else Role.OPERATOR)
    definition = find_definition(agent)
    stored = rule_store.rule_row(agent, storable(name))
    rule = checked_rule(definition, stored, {} if rows is None else {"rows": rows})
    declared = declared_fallbacks(definition)[name]
    if declared["kind"] != "table":
        raise InvalidValue(f"The fallback `{name}` is not a decision table.")
    try:
        check_against(definition.input_schema, arguments, "The input")
    except InvalidValue as error:
        raise error.at("input") from None
    table = [Row(**row) for row in declared["rows"]] if rule.rows is None else rule.rows
    decision_tables.check_conditions(table, json.loads(definition.input_schema))
    given = table_checks.as_received(definition, arguments)
    began = time.perf_counter()
    row = decision_tables.first_match(table, given)
    took = round((time.perf_counter() - began) * 1_000, 3)
    return TableResult(row.name, row.then, took) if row else TableResult(None, None, took)


def changed(kind: type[S], stored: str, changes: Mapping[str, Any]) -> S:
    """Apply `changes` to a setting's stored JSON, and return the validated setting."""
    try:
        setting = kind.model_validate({**json.loads(stored), **changes})
    except ValidationError as error:
        message = f"That is not valid: {describe_problems(error, kind.model_fields)}."
        raise InvalidValue(message).at(str(next(iter(error.errors()[0]["loc"]), ""))) from None
    if len(to_text(setting.model_dump(mode="json"), "The setting")) > limits.SETTING_BYTES:
        raise InvalidValue(f"The setting is over the limit of {limits.SETTING_BYTES // 2**20} MiB.")
    return setting


def switch_with(definition: Definition, stored: str, changes: Mapping[str, Any]) -> Switch:
    """Apply `changes` to a stored switch, and leave out each parameter that has its default."""
    switch, defaults = changed(Switch, stored, changes), parameter_defaults(definition)
    own = {
        name: value
        for name, value in switch.parameters.items()
        if name not in defaults or value != defaults[name]
    }
    return switch.model_copy(update={"parameters": own})


def checked_rule(definition: Definition, row: FallbackRule, changes: Mapping[str, Any]) -> Rule:
    """Apply `changes` to a stored rule, check what has changed, and return the rule."""
    declared = declared_fallbacks(definition)
    if row.name not in declared:
        known = ", ".join(declared) or "none"
        raise NotFound(f"`{definition.name}` has no fallback `{row.name[:200]}`. It has: {known}.")
    old, rule = (
        setting_values(definition, row.name, row.definition),
        changed(Rule, row.definition, changes),
    )
    _check_patterns(name for name in rule.patterns if name not in old["patterns"])
    if rule.rows is None or "rows" not in changes:
        return rule
    if declared[row.name]["kind"] != "table":
        raise InvalidValue(f"The fallback `{row.name}` is not a decision table, so it has no rows.")
    rows = [one.model_dump(mode="json") for one in rule.rows]
    if rows == declared[row.name]["rows"]:
        return rule.model_copy(update={"rows": None})
    if rows != old["rows"]:
        table_checks.check_table(definition, rule.rows)
    return rule


def check_rule_version(definition: Definition, row: FallbackRule, based_on: str | None) -> None:
    """Refuse an edit of an older revision of a rule, and say who has changed what since."""
    is_now = ""
    if since := _changes_since(row, based_on):
        sides = (setting_values(definition, row.name, t) for t in (since[0].before, row.definition))
        authors = " and ".join(dict.fromkeys(entry.actor for entry in since))
        found = summarize(setting_differences.differences(*sides)) or "changes that cancel out"
        is_now = f"Saved by {authors}: {found}."
    check_version(based_on, str(row.revision), is_now)


def check_parameters_version(definition: Definition, switch: Switch, based_on: str | None) -> None:
    """Refuse an edit of older values of an agent's parameters, and say what they are now."""
    values = parameter_defaults(definition) | switch.parameters
    listed = ", ".join(f"`{name}` is {json.dumps(value):.200}" for name, value in values.items())
    check_version(based_on, switch.parameters_version, f"Now {listed}.")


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
            message = f"`{name}` has no {level} fallback. Its layers: {layers}."
            raise InvalidValue(message).at("level")
        if not any(rule.enabled and not rule.paused for rule in in_layer):
            raise Conflict(
                f"Every {level} fallback of `{name}` is off or paused. Turn one on first."
            )
    most = max((len(one.get("levels", ())) for one in declared.values()), default=0)
    if fidelity is not None and fidelity > most:
        raise InvalidValue(f"`{name}` declares {most or 'no'} levels of fidelity.").at("fidelity")


def check_parameters(definition: Definition, values: Mapping[str, Any]) -> None:
    """Validate values for an agent's parameters."""
    declared = json.loads(definition.abilities).get("parameters", {})
    for name, value in values.items():
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise InvalidValue(
                f"`{definition.name}` has no parameter `{storable(name)[:100]}`. It has: {known}."
            )
        try:
            check_against(json.dumps(declared[name]["schema"]), value, f"The parameter `{name}`")
        except InvalidValue as error:
            raise error.at(f"parameter-{name}") from None


def _check_switch(definition: Definition, switch: Switch) -> None:
    setting, rules = switch.at(now()), rule_store.stored_controls(definition.name).rules
    check_level(definition, setting.level, setting.fidelity, rules)


def _check_patterns(names: Iterable[str]) -> None:
    for name in names:
        if not FailurePattern.objects.filter(name=name).exists():
            known = FailurePattern.objects.values_list("name", flat=True)
            hint = "".join(
                f" Did you mean `{n}`?" for n in difflib.get_close_matches(name, known, 1)
            )
            raise InvalidValue(f"There is no pattern named `{name}`.{hint}").at("patterns")


def _changes_since(row: FallbackRule, revision: str | None) -> list[AuditEntry]:
    """Return the audit entries of a rule's changes after a revision, oldest first.

    Each revision has one entry. The list is empty if the revision is the latest, or is not known.
    """
    if not (revision and revision.isascii() and revision.isdigit() and len(revision) < 10):
        return []
    count = max(row.revision - int(revision), 0)
    target = rule_store.target_of(row.agent, row.name)
    entries = list(AuditEntry.objects.filter(task_id=None, target=target).order_by("-id")[:count])
    return entries[::-1] if len(entries) == count else []
