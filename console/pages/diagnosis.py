"""The pages for failure patterns."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, cast

from django import forms
from django.http import HttpResponse, QueryDict
from django.urls import reverse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from console.pages.forms import (
    Done,
    OperatorForm,
    hidden,
    page_path,
    reads_or_posts,
    reason,
    sent_form,
)
from console.pages.shell import page
from resilience import limits
from resilience.authoring.json_schemas import parse_json
from resilience.db import connections
from resilience.diagnosis import pattern_dry_runs, pattern_editing
from resilience.diagnosis.causes import Action, Cause, Layer, PatternScope
from resilience.diagnosis.pattern_editing import PatternView, SavedPatterns
from resilience.diagnosis.patterns import InvalidPattern, text_of_file
from resilience.errors import InvalidValue, NotFound

_LISTS = ("keywords", "exceptions", "statuses", "codes", "providers", "tools", "models")
_TEXTS = ("name", "rank", "regex", "unless", "cause", "action", "scope", "layer", "advice")
# The conditions that tie a pattern to one kind of error, and not only to its class or status.
_SPECIFIC = ("keywords", "regex", "codes", "tools", "models")


def as_form(definition: Mapping[str, Any]) -> dict[str, str]:
    """Convert a pattern's definition to the texts of the pattern form."""
    examples = (json.dumps(one, ensure_ascii=False) for one in definition.get("examples", ()))
    return {
        **{name: "\n".join(definition.get(name, ())) for name in _LISTS},
        **{name: str(definition.get(name, "")) for name in _TEXTS},
        "examples": "\n".join(examples),
        "enabled": "on" * definition.get("enabled", True),
    }


def as_definition(form: Mapping[str, str], before: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the texts of the pattern form to a pattern's definition.

    Spaces around a value are dropped, unless the earlier definition, `before`, already had them.
    """

    def tidy(value: str, known: Any) -> str:
        return value if value in known else value.strip()

    texts = {name: tidy(form[name].replace("\r\n", "\n"), [before.get(name)]) for name in _TEXTS}
    lists = {
        name: [tidy(line, before.get(name, ())) for line in _lines(form[name])] for name in _LISTS
    }
    return {
        **{name: value for name, value in (texts | lists).items() if value},
        "enabled": bool(form["enabled"]),
        "examples": [_example(line.strip()) for line in _lines(form["examples"])],
    }


def _lines(text: str) -> list[str]:
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _example(line: str) -> Any:
    """Parse a line of the form's examples.

    Only JSON that starts with one of our field names is parsed. A provider's JSON stays a message.
    """
    is_ours = line.startswith(
        tuple(
            f'{{"{name}"'
            for name in ("exception", "status", "message", "provider", "tool", "model")
        )
    )
    try:
        return parse_json(line, "An example") if is_ours else line
    except InvalidValue as error:
        raise error.at("examples") from None


def _text_area(label: str, style: str = "mono", **attributes: str) -> forms.CharField:
    widget = forms.Textarea({"class": style, "rows": 1, **attributes})
    return forms.CharField(label=label, required=False, strip=False, widget=widget)


def _choice(label: str, values: Iterable[str], default: str = "") -> forms.ChoiceField:
    choices = [(str(value), value.replace("_", " ")) for value in values]
    blank = [("", default)] if default else []
    return forms.ChoiceField(label=label, choices=blank + choices, required=not default)


def _list_url(name: str) -> str:
    return f"{reverse('patterns')}#pattern-{name}"


class PatternForm(OperatorForm):
    """The form that tries, saves or moves a pattern."""

    based_on = forms.IntegerField(widget=forms.HiddenInput, min_value=0)
    name = forms.CharField(widget=forms.TextInput({"placeholder": "own.billing-outage"}))
    keywords = _text_area("The text has one of these keywords")
    regex = _text_area("The text matches this regex (RE2)")
    unless = _text_area("The text does not match this regex")
    exceptions = _text_area("Exception classes")
    statuses = _text_area("HTTP statuses, like 429 or 5xx")
    codes = _text_area("Provider's error codes")
    providers = _text_area("Providers")
    tools = _text_area("Tools, with * for any text")
    models = _text_area("Models, with * for any text")
    cause = _choice("Cause", Cause)
    # This is the pattern's `action`. A field of that name would hide the form's own in the DOM.
    response = _choice("Action", Action, "Default for the cause")
    layer = _choice("Fallback to try first", Layer, "As declared")
    scope = _choice("Scope", PatternScope, "Default for the cause")
    rank = forms.CharField(
        label="Rank: lower is tried first",
        required=False,
        widget=forms.TextInput({"inputmode": "decimal", "placeholder": "First"}),
    )
    enabled = forms.BooleanField(label="In use", required=False)
    advice = _text_area("Advice for whoever is on call", style="")
    examples = _text_area("Example errors that must get this pattern, one per line")
    # The template lists the choices: the other patterns, and an empty one for the last place.
    before = forms.CharField(label="Where it is tried", required=False)
    reason = reason()

    trial: pattern_dry_runs.PatternDryRun | None = None

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        if str(self["based_on"].value()) != "0":
            self.fields["name"].widget = forms.HiddenInput()

    @classmethod
    def initial_for(cls, subject: dict[str, Any]) -> dict[str, Any]:
        return {**subject, "response": subject["action"]}

    def apply(self) -> Done | None:
        given, name = self.cleaned_data, self.cleaned_data["name"]
        definition = as_definition({**given, "action": given["response"]}, self._stored(name))
        if self.pressed not in ("save", "move"):
            self.trial = pattern_editing.save_pattern(self.actor, definition, dry_run=True).trial
            return None
        with connections.atomic():
            pattern_editing.save_pattern(
                self.actor, definition, given["reason"], revision=given["based_on"]
            )
            if self.pressed == "move":
                before = given["before"] or None
                pattern_editing.move_pattern(self.actor, name, before, given["reason"])
                place = f"before `{before}`" if before else "last"
                return Done(f"`{name}` is saved, and is now tried {place}.", _list_url(name))
        state = "in force on every worker" if given["enabled"] else "is not in use"
        return Done(f"`{name}` is saved, and {state}.", reverse("pattern", args=[name]))

    def refuse(self, error: Exception) -> None:
        if not isinstance(error, InvalidPattern):
            return super().refuse(error)
        for field, problem in error.problems.items():
            super().refuse(InvalidValue(problem).at(field))
        return None

    def _stored(self, name: str) -> dict[str, Any]:
        try:
            return pattern_editing.show_pattern(self.actor, name).definition
        except NotFound:
            return {}


class RemovePatternForm(OperatorForm):
    """The form that deletes an operator's pattern, or resets a shipped one."""

    name = hidden()
    based_on = hidden()
    reason = reason()

    @classmethod
    def initial_for(cls, subject: PatternView) -> dict[str, Any]:
        return {"name": subject.name, "based_on": subject.revision}

    def apply(self) -> Done:
        name = self.cleaned_data["name"]
        is_own = pattern_editing.show_pattern(self.actor, name).origin == "own"
        pattern_editing.remove_pattern(self.actor, **self.cleaned_data)
        outcome = "deleted" if is_own else "reset to the shipped version"
        return Done(f"`{name}` is {outcome}.", _list_url(name))


class ImportPatternsForm(OperatorForm):
    """The form that tries or imports a YAML file of patterns."""

    based_on = hidden()
    file = forms.FileField(
        label="A YAML file", required=False, widget=forms.FileInput({"accept": ".yaml,.yml"})
    )
    text = _text_area(
        "Or its text",
        "mono tall",
        placeholder="- name: own.billing-outage\n  keywords: [ledger is closed]\n  cause: conflict",
    )
    keep = forms.BooleanField(
        label="Skip the patterns that others changed after the export", required=False
    )
    reason = reason()

    saved: SavedPatterns | None = None

    @classmethod
    def initial_for(cls, subject: None) -> dict[str, Any]:
        return {"based_on": "0"}

    def apply(self) -> Done | None:
        given, dry_run = self.cleaned_data, self.pressed != "save"
        if given["file"]:
            # Copy the file into the form, so that the import uses the text of the dry run.
            text = text_of_file(given["file"].read(limits.PATTERN_FILE_BYTES + 1))
            cast(QueryDict, self.data)["text"] = given["text"] = text
        saved = pattern_editing.import_patterns(
            self.actor,
            given["text"],
            given["reason"],
            dry_run=dry_run,
            later_changes="keep" if given["keep"] else "replace",
            based_on=given["based_on"],
        )
        if dry_run:
            self.saved = saved
            return None
        counts = f"{len(saved.added):,} added, and {len(saved.changed):,} changed"
        if given["keep"] and saved.later_changes:
            counts += f". {len(saved.later_changes):,} skipped, to keep later changes"
        return Done(f"The patterns are imported: {counts}.", reverse("patterns"))

    def refuse(self, error: Exception) -> None:
        is_about_the_file = isinstance(error, InvalidValue) and error.field != "reason"
        super().refuse(InvalidValue(str(error)).at("text") if is_about_the_file else error)


@reads_or_posts
def pattern_list(request: SignedRequest) -> HttpResponse:
    """Show the patterns, and diagnose a test message.

    The message is posted, because it may hold data that must not appear in a URL.
    """
    filters = {name: request.GET.get(name, "") for name in ("search", "cause", "origin")}
    message = request.POST.get("message", "")
    context = {
        "patterns": pattern_editing.list_patterns(request.actor, **filters),
        "filters": filters,
        "is_filtered": any(filters.values()),
        "origins": pattern_editing.ORIGINS,
        "message": message,
        "verdict": message
        and pattern_dry_runs.classify_failure(request.actor, {"message": message}),
        "causes": list(Cause),
    }
    return page(request, "patterns", "patterns/list.html", **context)


@require_safe
def edit_pattern(request: SignedRequest, name: str = "") -> HttpResponse:
    """Show the form for a new or existing pattern."""
    actor, stored = request.actor, None
    try:
        stored = pattern_editing.show_pattern(actor, name) if name else None
    except NotFound:
        # Someone deleted it during the edit. The form stays, so that it can be saved again.
        if not isinstance(sent_form(request), PatternForm):
            raise
    definition = stored.definition if stored else {}
    if failure := request.GET.get("failure"):
        definition = pattern_dry_runs.draft_pattern(actor, failure)
    return page(
        request,
        "patterns",
        "patterns/edit.html",
        stored=stored,
        initial={**as_form(definition), "based_on": stored.revision if stored else 0},
        is_broad_draft=failure and not any(map(definition.get, _SPECIFIC)),
        others=[one for one in pattern_editing.pattern_names(actor) if one != name]
        if stored
        else (),
        may_dry_run=pattern_editing.may_dry_run(actor),
    )


@require_safe
def import_patterns(request: SignedRequest) -> HttpResponse:
    """Show the form for a YAML file of patterns."""
    may_dry_run = pattern_editing.may_dry_run(request.actor)
    return page(request, "patterns", "patterns/import.html", may_dry_run=may_dry_run)


urlpatterns = [
    page_path("patterns/", pattern_list, name="patterns"),
    page_path("patterns/<name>/", edit_pattern, name="pattern"),
    page_path("new-pattern/", edit_pattern, name="new-pattern"),
    page_path("import-patterns/", import_patterns, name="import-patterns"),
]
