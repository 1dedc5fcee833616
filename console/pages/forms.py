"""The one way in which pages' forms are shown, checked, applied and confirmed.

A form is a subclass of `OperatorForm`, and a template shows it with `{% form "Name" subject %}`.
It posts to the page that it is on, so any page can show any form. If the form is applied, the
browser is redirected and sees a confirmation. If it is refused, the page is shown again with all
that was typed, and with each error at its field.
"""

import functools
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, cast

from django import forms
from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect, QueryDict
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods

from console.middleware import SignedRequest
from console.pages.shell import page
from resilience import limits
from resilience.db.database import now
from resilience.db.models.access import SentForm
from resilience.errors import Conflict, Forbidden, InvalidValue, NotFound, StaleRevision
from resilience.hashing import digest, short_digest
from resilience.validation import storable

View = Callable[..., HttpResponse]

reads_or_posts = require_http_methods(["GET", "HEAD", "POST"])
# A sent form is remembered for longer than any session in which its page could be reloaded.
_KEPT_FOR = timedelta(days=30)


@dataclass(frozen=True)
class Done:
    """The result of a form that was applied."""

    confirmation: str
    # Where the browser goes next. By default it stays on the same page.
    url: str = ""
    # A new secret. The page shows it once, and it is never put into the session.
    secret: str = ""


class OperatorForm(forms.Form):
    """A form that calls one operation. The operation checks the role, and writes the audit log."""

    by_name: ClassVar[dict[str, type["OperatorForm"]]] = {}
    # The hidden fields that tell this form from others of its class on one page.
    identified_by: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        assert cls.__name__ not in cls.by_name, f"Two forms are named {cls.__name__}."
        cls.by_name[cls.__name__] = cls

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(label_suffix="", **options)
        self.request, self.actor = request, request.actor
        # The value of the button named `do` that sent the form.
        self.pressed: str = self.data.get("do", "")
        self.was_shown = False
        source = self.data if self.is_bound else self.initial
        identity = short_digest(*(str(source.get(name, "")) for name in self.identified_by))
        self.html_id = f"{type(self).__name__}-{identity[:8]}"
        self.auto_id = f"{self.html_id}-%s"

    @classmethod
    def initial_for(cls, subject: Any) -> dict[str, Any]:
        """Return the fields' first values, from the object that the template gave."""
        return {}

    @property
    def is_only_shown(self) -> bool:
        """Whether the form was sent only to be shown again, as after an expired sign-in."""
        return "refill" in self.data

    @property
    def shown_plan(self) -> str | None:
        """The version of the plan that the form was shown with.

        It is not a field, so that a refused form comes back with the new plan's version.
        """
        return self.data.get("plan")

    def apply(self) -> Done | None:
        """Call the operation with `cleaned_data`. Return None to show the form again, as after a
        preview, whose result the form may keep in an attribute for its template.
        """
        raise NotImplementedError

    def refuse(self, error: Exception) -> None:
        """Show an operation's error at the field that it names, or else above the fields."""
        name, message = getattr(error, "field", ""), str(error)
        if isinstance(error, StaleRevision) and error.current:
            cast(QueryDict, self.data)["based_on"] = error.current
            message += " Send the form again to replace that with what you typed."
        is_visible = name in self.fields and not self[name].is_hidden
        self.add_error(name if is_visible else None, message)

    def general_errors(self) -> list[str]:
        """Return the errors that belong to no visible field."""
        hidden = [error for field in self.hidden_fields() for error in field.errors]
        return [*map(str, self.non_field_errors()), *(["Reload the page."] if hidden else [])]

    def typed_text(self) -> list[tuple[str, str]]:
        """Return the label and the value of each field that was filled in, except passwords."""
        return [
            (str(field.label), str(field.value()))
            for field in self.visible_fields()
            if field.value() and field.widget_type != "password"
        ]


def hidden(*, required: bool = True) -> forms.CharField:
    """Return a field for an id, a name or a version that the page passes back unchanged."""
    return forms.CharField(widget=forms.HiddenInput, required=required, strip=False)


def reason(*, required: bool = False, label: str = "Reason") -> forms.CharField:
    """Return the field in which an operator says why, for the audit log."""
    return forms.CharField(label=label, required=required, max_length=limits.REASON_LENGTH)


def form_to_show(request: SignedRequest, name: str, subject: Any = None) -> OperatorForm:
    """Return the form that this request sent, if it is this one, or else a new one."""
    kind = OperatorForm.by_name[name]
    fresh, sent = kind(request, initial=kind.initial_for(subject)), sent_form(request)
    if sent is None or sent.html_id != fresh.html_id:
        return fresh
    sent.was_shown = True
    return sent


def sent_form(request: SignedRequest) -> OperatorForm | None:
    """Return the form that this request sent, if that was refused or only previewed."""
    return getattr(request, "sent_form", None)


def page_path(route: str, view: View, name: str) -> URLPattern:
    """Return the URL pattern of a page, which also accepts every `OperatorForm`."""

    @functools.wraps(view)
    def respond(request: SignedRequest, **arguments: str) -> HttpResponse:
        kind = OperatorForm.by_name.get(request.POST.get("form", ""))
        if kind is None:
            return view(request, **arguments)
        form = kind(request, data=request.POST.copy(), files=request.FILES)
        done, status = _submit(form)
        if done and not done.secret:
            messages.success(request, done.confirmation)
            return HttpResponseRedirect(done.url or request.get_full_path())
        request.method, request.POST = "GET", QueryDict()
        if done:
            vars(request)["done"] = done
            return view(request, **arguments)
        response = _show_again(form, lambda: view(request, **arguments))
        response.status_code = status
        return response

    return path(route, respond, name=name)


def _submit(form: OperatorForm) -> tuple[Done | None, int]:
    """Check and apply a form. Returns its result if it was applied, and the page's status."""
    request = form.request
    if not form.is_valid() or form.is_only_shown:
        return None, 200
    # With the values, so that a form that is changed after "Back" is not taken for a repeat.
    # A password is left out, because the hash is stored and is quick to compute.
    left_out = {"csrfmiddlewaretoken", *(one.name for one in form if one.widget_type == "password")}
    values = [pair for pair in sorted(request.POST.lists()) if pair[0] not in left_out]
    key, done = digest(storable(repr((request.actor.name, values)))), None
    SentForm.objects.filter(sent_at__lt=now() - _KEPT_FOR).delete()
    if "form_key" in request.POST and not SentForm.objects.get_or_create(digest=key)[1]:
        return Done("That form had already been sent, so nothing was done a second time."), 200
    try:
        done = form.apply()
    except (Conflict, InvalidValue, NotFound, Forbidden) as error:
        form.refuse(error)
        return None, 403 if isinstance(error, Forbidden) else 200
    finally:
        if done is None:
            SentForm.objects.filter(digest=key).delete()
    return done, 200


def _show_again(form: OperatorForm, render: Callable[[], HttpResponse]) -> HttpResponse:
    """Render the page with a form that was not applied, even if the form's subject has gone."""
    request = form.request
    vars(request)["sent_form"] = form
    try:
        if (response := render()).status_code == 200:
            if form.was_shown:
                return response
            vars(request)["unplaced_form"] = form
            return render()
    except NotFound:
        pass
    vars(request)["unplaced_form"] = form
    return page(request, "", "shell.html")


def new_key() -> str:
    """Return a new idempotency key for a form, so that submitting it twice acts only once."""
    return f"form-{secrets.token_hex(6)}"


def filters_in(request: SignedRequest, names: Iterable[str]) -> dict[str, str]:
    """Return the named filters that have a value in the URL's query."""
    return {name: request.GET[name] for name in names if request.GET.get(name, "").strip()}


def is_ours(address: str) -> bool:
    """Whether a URL is a path on this site, and so is safe to redirect to."""
    return address.startswith("/") and url_has_allowed_host_and_scheme(address, None)
