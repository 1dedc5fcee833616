"""The pages for failure patterns."""

import json
from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from console.pages.shell import page
from resilience import limits
from resilience.authoring.json_schemas import parse_json
from resilience.diagnosis import pattern_dry_runs, pattern_editing
from resilience.diagnosis.causes import Action, Cause, Layer, PatternScope
from resilience.diagnosis.patterns import text_of_file
from resilience.errors import Conflict, InvalidValue

_LISTS = ("keywords", "exceptions", "statuses", "codes", "providers", "tools", "models")
_TEXTS = ("name", "rank", "regex", "unless", "cause", "action", "scope", "layer", "advice")
FIELDS = (*_LISTS, *_TEXTS, "examples", "enabled")
_CHOICES = {
    "causes": list(Cause),
    "actions": list(Action),
    "scopes": list(PatternScope),
    "layers": list(Layer),
}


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
    return parse_json(line, "An example") if is_ours else line


@forms.reads_or_posts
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
        **_CHOICES,
    }
    return page(request, "patterns", "patterns/list.html", **context)


@forms.reads_or_posts
def edit_pattern(request: SignedRequest, name: str = "") -> HttpResponse:
    """Show the form for a new or existing pattern, and dry-run or save it."""
    stored = pattern_editing.show_pattern(request.actor, name) if name else None
    definition = stored.definition if stored else {}
    if failure := request.GET.get("failure"):
        definition = pattern_dry_runs.draft_pattern(request.actor, failure)
    context: dict[str, Any] = {
        "stored": stored,
        "form": as_form(definition),
        "revision": stored.revision if stored else 0,
        "others": [
            one.name for one in pattern_editing.list_patterns(request.actor) if one.name != name
        ]
        if stored
        else (),
    }
    if request.method == "POST":
        form = {field: request.POST.get(field, "") for field in FIELDS}
        form["name"] = name or form["name"]
        given = request.POST.get("revision", "")
        revision, reason = (
            int(given) if given.isdecimal() and len(given) < 10 else 0,
            request.POST.get("reason", ""),
        )
        context |= {"form": form, "revision": revision, "reason": reason}
        try:
            pattern = as_definition(form, definition)
            dry_run = "save" not in request.POST
            saved = pattern_editing.save_pattern(
                request.actor, pattern, reason, revision=revision, dry_run=dry_run
            )
        except (InvalidValue, Conflict) as error:
            context["problem"] = str(error)
            if isinstance(error, Conflict) and stored:
                context["problem"] += (
                    " Its history is beside the form. Save again to replace that change."
                )
                context["revision"] = stored.revision
        else:
            if not dry_run:
                messages.success(
                    request, f"`{pattern['name']}` is saved, and in force on every worker."
                )
                return redirect("pattern", pattern["name"])
            context["trial"] = saved.trial
    return page(request, "patterns", "patterns/edit.html", **context, **_CHOICES)


@require_POST
def move_or_remove_pattern(request: SignedRequest, name: str) -> HttpResponse:
    """Remove a pattern if the form has `remove`, and otherwise move it."""
    try:
        if "remove" in request.POST:
            pattern_editing.remove_pattern(request.actor, name)
        else:
            pattern_editing.move_pattern(request.actor, name, request.POST.get("before") or None)
    except Conflict as error:
        messages.error(request, str(error))
    return redirect(f"{reverse('patterns')}#pattern-{name}")


@forms.reads_or_posts
def import_patterns(request: SignedRequest) -> HttpResponse:
    """Show the form for a YAML file of patterns, and dry-run or import the file."""
    text = request.POST.get("text", "")
    context: dict[str, Any] = {"text": text}
    if request.method == "POST":
        file = request.FILES.get("file")
        dry_run = "save" not in request.POST
        try:
            if file:
                # Copy the file into the form, so that the import uses the text of the dry run.
                context["text"] = text = text_of_file(file.read(limits.PATTERN_FILE_BYTES + 1))
            saved = pattern_editing.import_patterns(
                request.actor, text, request.POST.get("reason", ""), dry_run=dry_run
            )
        except InvalidValue as error:
            context["problem"] = str(error)
        else:
            if not dry_run:
                messages.success(
                    request, f"{len(saved.added):,} added, and {len(saved.changed):,} changed."
                )
                return redirect("patterns")
            context |= {"saved": saved, "trial": saved.trial}
    return page(request, "patterns", "patterns/import.html", **context)


urlpatterns = [
    page_path("patterns/", pattern_list, name="patterns"),
    page_path("patterns/<name>/", edit_pattern, name="pattern"),
    page_path("patterns/<name>/act/", move_or_remove_pattern, name="pattern-act"),
    page_path("new-pattern/", edit_pattern, name="new-pattern"),
    page_path("import-patterns/", import_patterns, name="import-patterns"),
]
