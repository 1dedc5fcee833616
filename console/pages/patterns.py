"""The pattern library: its list, the editor with its dry run, and the import."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from console.middleware import SignedRequest
from console.pages import forms, pattern_form
from console.pages.shell import page
from resilience.operations import patterns, trials
from resilience.policy import limits
from resilience.policy.diagnosis import Action, Cause, Layer, Reach
from resilience.policy.errors import Conflict, InvalidValue
from resilience.policy.pattern_files import text_of_file

_CHOICES = {
    "causes": list(Cause),
    "actions": list(Action),
    "scopes": list(Reach),
    "layers": list(Layer),
}


@forms.reads_or_posts
def pattern_list(request: SignedRequest) -> HttpResponse:
    """A message to try is posted, since it may hold what does not belong in an address."""
    filters = {name: request.GET.get(name, "") for name in ("search", "cause", "origin")}
    message = request.POST.get("message", "")
    context = {
        "patterns": patterns.list_patterns(request.actor, **filters),
        "filters": filters,
        "is_filtered": any(filters.values()),
        "origins": patterns.ORIGINS,
        "message": message,
        "verdict": message and trials.classify_failure(request.actor, {"message": message}),
        **_CHOICES,
    }
    return page(request, "patterns", "patterns/list.html", **context)


@forms.reads_or_posts
def edit(request: SignedRequest, name: str = "") -> HttpResponse:
    stored = patterns.show_pattern(request.actor, name) if name else None
    definition = stored.definition if stored else {}
    if failure := request.GET.get("failure"):
        definition = trials.draft_pattern(request.actor, failure)
    context: dict[str, Any] = {
        "stored": stored,
        "form": pattern_form.as_form(definition),
        "revision": stored.revision if stored else 0,
        "others": [one.name for one in patterns.list_patterns(request.actor) if one.name != name]
        if stored
        else (),
    }
    if request.method == "POST":
        form = {field: request.POST.get(field, "") for field in pattern_form.FIELDS}
        form["name"] = name or form["name"]
        given = request.POST.get("revision", "")
        revision, reason = (
            int(given) if given.isdecimal() and len(given) < 10 else 0,
            request.POST.get("reason", ""),
        )
        context |= {"form": form, "revision": revision, "reason": reason}
        try:
            pattern = pattern_form.as_definition(form, definition)
            dry_run = "save" not in request.POST
            saved = patterns.save_pattern(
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
def act(request: SignedRequest, name: str) -> HttpResponse:
    try:
        if "remove" in request.POST:
            patterns.remove_pattern(request.actor, name)
        else:
            patterns.move_pattern(request.actor, name, request.POST.get("before") or None)
    except Conflict as error:
        messages.error(request, str(error))
    return redirect(f"{reverse('patterns')}#pattern-{name}")


@forms.reads_or_posts
def import_file(request: SignedRequest) -> HttpResponse:
    text = request.POST.get("text", "")
    context: dict[str, Any] = {"text": text}
    if request.method == "POST":
        file = request.FILES.get("file")
        dry_run = "save" not in request.POST
        try:
            if file:
                # Into the form, so that what is imported next is what was tried.
                context["text"] = text = text_of_file(file.read(limits.PATTERN_FILE_BYTES + 1))
            saved = patterns.import_patterns(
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
