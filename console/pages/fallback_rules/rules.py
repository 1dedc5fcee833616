"""The page that edits one fallback rule and its decision table."""

import json
from collections.abc import Mapping
from typing import Any, cast

from django import forms
from django.http import HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.fallback_rules.agent_forms import AgentForm, CandidateForm, percent_of, share_of
from console.pages.fallback_rules.agents import running_differences
from console.pages.forms import Done, hidden, page_path, reason
from console.pages.shell import page
from resilience.access.actors import Role
from resilience.authoring.json_schemas import parse_json
from resilience.diagnosis.causes import Cause
from resilience.engine.recovery.decision import NEVER_DEGRADED
from resilience.errors import InvalidValue, NotFound, StaleRevision
from resilience.fallback_rules import agent_list, rule_editing
from resilience.fallback_rules.agent_list import AgentDetail, RuleView
from resilience.fallback_rules.decision_tables import InvalidRow, check_names
from resilience.fallback_rules.rule_editing import MergedRule, TableResult
from resilience.fallback_rules.setting_differences import rule_values, summarize

_CELLS = {"name": "name", "when": "condition", "then": "output"}
_SHARES = ("share", "guard_share")
_PLAIN = ("enabled", "trial", "causes", "order", "guard_minimum", "on_guard")


class _RowsWidget(forms.Widget):
    """Reads a table's rows, as typed, from the inputs that `agents/row.html` shows."""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[dict[str, str]]:
        columns = (data.getlist(f"row-{cell}") for cell in _CELLS)
        rows = (
            [cell.replace("\r\n", "\n").strip() for cell in row]
            for row in zip(*columns, strict=False)
        )
        return [dict(zip(_CELLS, row, strict=True)) for row in rows if any(row)]


class RuleForm(CandidateForm):
    """The form that saves a rule, tries its table, or starts an experiment with it."""

    identified_by = ("agent", "rule")
    rule = hidden()
    rows = forms.Field(label="Decision table", required=False, widget=_RowsWidget)
    enabled = forms.BooleanField(label="In use", required=False)
    trial = forms.BooleanField(
        label="On trial: pause this rule if it fires too often", required=False
    )
    causes = forms.MultipleChoiceField(
        label="Only for these causes",
        help_text="Select none to allow every cause.",
        required=False,
        choices=[(one.value, one.replace("_", " ")) for one in Cause if one not in NEVER_DEGRADED],
        widget=forms.CheckboxSelectMultiple,
    )
    patterns = forms.CharField(
        label="Or for these patterns",
        help_text="Their names, with spaces between them.",
        required=False,
    )
    order = forms.IntegerField(
        label="Order: lower is first",
        required=False,
        min_value=0,
        max_value=1_000,
        widget=forms.NumberInput({"placeholder": "By weight"}),
    )
    share = forms.FloatField(label="Percent of traffic", min_value=0, max_value=100)
    guard_share = forms.FloatField(
        label="Warn above this percent of calls", min_value=0, max_value=100
    )
    guard_minimum = forms.IntegerField(
        label="And after at least this many uses", min_value=1, max_value=10**9
    )
    on_guard = forms.ChoiceField(
        label="After a warning",
        choices={"alert": "Keep using the rule", "pause": "Pause the rule, even in an outage"},
    )
    reason = reason()
    input = forms.CharField(
        label="Input, as JSON", required=False, widget=forms.Textarea({"class": "mono"})
    )

    result: TableResult | None = None
    invalid_row: InvalidRow | None = None
    # The edit that `apply` tried, for a merge if someone else has saved first.
    _changes: dict[str, Any]

    @classmethod
    def initial_for(cls, subject: tuple[AgentDetail, RuleView]) -> dict[str, Any]:
        agent, rule = subject
        values = rule_values(rule.settings.model_dump(mode="json"), rule.declared)
        examples = [json.dumps(one, indent=2, ensure_ascii=False) for one in agent.examples[:1]]
        return {**_identify(agent, rule), **_as_typed(values), "input": "".join(examples)}

    def apply(self) -> Done | None:
        given = self.cleaned_data
        agent, rule = given["agent"], _find_rule(self.read_agent(), given["rule"])
        may_edit = self.actor.may(Role.OPERATOR)
        if self.pressed == "try":
            rows = self._parse_rows() if may_edit else None
            self.result = rule_editing.try_table(
                self.actor, agent, rule.name, self._parse_input(), rows
            )
            return None
        self._changes = changes = {
            **{name: given[name] for name in _PLAIN},
            **{name: share_of(given[name]) for name in _SHARES},
            "patterns": given["patterns"].replace(",", " ").split(),
            **({"rows": self._parse_rows()} if rule.kind == "table" else {}),
        }
        # The boxes come in the form's order, which is no change to the rule.
        if set(changes["causes"]) == set(rule.settings.causes):
            changes["causes"] = [one.value for one in rule.settings.causes]
        if self.pressed == "experiment":
            return self.start_experiment({"rules": {rule.name: changes}}, f"New {rule.name}"[:255])
        # Saving a paused rule does not end its pause.
        with_pause = changes | {"paused": rule.settings.paused}
        rule_editing.change_rule(
            self.actor, agent, rule.name, with_pause, given["reason"], based_on=given["based_on"]
        )
        said = f"`{rule.name}` is saved. {_describe_use(self.read_agent(), rule.name)}"
        return Done(said, reverse("agent", args=[agent]))

    def refuse(self, error: Exception) -> None:
        given = self.cleaned_data
        if isinstance(error, InvalidRow):
            self.invalid_row = error
        if isinstance(error, StaleRevision) and (
            merged := rule_editing.merge_rule(
                self.actor, given["agent"], given["rule"], self._changes, given["based_on"]
            )
        ):
            self._show_merged(merged, error)
        else:
            super().refuse(error)

    def is_error_at_a_row(self) -> bool:
        """Whether the table's error belongs to one of the rows that the form shows."""
        names = (row["name"] for row in self["rows"].value())
        return self.invalid_row is not None and self.invalid_row.row in names

    def _show_merged(self, merged: MergedRule, error: StaleRevision) -> None:
        data, typed = cast(QueryDict, self.data), _as_typed(merged.values)
        data["based_on"], rows = str(merged.revision), typed.pop("rows")
        for cell in _CELLS:
            data.setlist(f"row-{cell}", [row[cell] for row in rows])
        data.setlist("causes", typed.pop("causes"))
        for name, value in typed.items():
            data[name] = "" if value is None else str(value)
        outcome = "The form now has both that change and yours."
        if merged.conflicts:
            outcome = (
                "The form now has both changes, except that yours replaces this part of theirs: "
                f"{summarize(merged.conflicts)}."
            )
        self.add_error(None, f"{error} {outcome} Check it, and send it again.")

    def _parse_rows(self) -> list[dict[str, Any]]:
        rows = list(map(_parse_row, self.cleaned_data["rows"]))
        check_names(row["name"] for row in rows)
        return rows

    def _parse_input(self) -> Any:
        try:
            return parse_json(self.cleaned_data["input"], "The input")
        except InvalidValue as error:
            raise error.at("input") from None


class RuleToggleForm(AgentForm):
    """The button that turns a rule on or off. Either one ends an automatic pause."""

    identified_by = ("agent", "rule")
    rule = hidden()

    @classmethod
    def initial_for(cls, subject: tuple[AgentDetail, RuleView]) -> dict[str, Any]:
        return _identify(*subject)

    def apply(self) -> Done:
        given, changes = self.cleaned_data, {"enabled": self.pressed == "on"}
        rule_editing.change_rule(
            self.actor, given["agent"], given["rule"], changes, based_on=given["based_on"]
        )
        return Done(
            f"`{given['rule']}` is saved. {_describe_use(self.read_agent(), given['rule'])}"
        )


def _identify(agent: AgentDetail, rule: RuleView) -> dict[str, Any]:
    return {"detail": agent, "agent": agent.name, "rule": rule.name, "based_on": rule.revision}


def _as_typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a rule's values as the form's fields show them."""
    rows = values["rows"] or ()
    return {
        **{name: values[name] for name in _PLAIN},
        **{name: percent_of(values[name]) for name in _SHARES},
        "patterns": " ".join(values["patterns"]),
        "rows": [row | {"then": json.dumps(row["then"], ensure_ascii=False)} for row in rows],
    }


def _parse_row(row: dict[str, str]) -> dict[str, Any]:
    for cell, word in _CELLS.items():
        if not row[cell]:
            raise InvalidRow(row["name"], cell, f"This rule has no {word}.")
    try:
        return {**row, "then": parse_json(row["then"], f"The output of `{row['name']}`")}
    except InvalidValue as error:
        raise InvalidRow(row["name"], "then", f"{error} Put text in double quotes.") from None


def _find_rule(agent: AgentDetail, name: str) -> RuleView:
    for rule in agent.rules:
        if rule.name == name:
            return rule
    raise NotFound(f"`{agent.name}` has no such fallback.")


def _describe_use(agent: AgentDetail, name: str) -> str:
    """Say whether workers use a rule now, and if they do not, why."""
    settings = _find_rule(agent, name).settings
    if name in agent.usable_fallbacks:
        return "It is in force on every worker."
    if settings.paused:
        return "It is still paused, so it is not used until you turn it on."
    if not settings.enabled:
        return f"It is off. {agent.not_in_effect}".strip()
    why = "the agent's level is off" if agent.level == "off" else "it gets no traffic"
    return f"It is not used, because {why}."


@require_safe
def rule_page(request: SignedRequest, name: str, rule_name: str) -> HttpResponse:
    agent = agent_list.show_agent(request.actor, name)
    rule = _find_rule(agent, rule_name)
    context = {"agent": agent, "rule": rule, "subject": (agent, rule)}
    return page(
        request, "agents", "agents/rule.html", **context, **running_differences(request, agent)
    )


urlpatterns = [page_path("agents/<name>/rules/<rule_name>/", rule_page, name="rule")]
