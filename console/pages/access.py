"""The sign-in pages, and the page on which admins manage users and tokens."""

import logging
from typing import Any, cast

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_safe

from console import sessions, sso
from console.middleware import SignedRequest
from console.pages.forms import Done, OperatorForm, hidden, is_ours, page_path, reason
from console.pages.shell import page
from resilience import limits
from resilience.access import sign_in, tokens, users
from resilience.access.actors import Role
from resilience.db.config import config
from resilience.errors import Conflict, Forbidden
from resilience.time_windows import DAY
from resilience.validation import storable
from resilience.workflows import workflow_actions

logger = logging.getLogger(__name__)

_PAGE_SIZE = 20
_ROLES = [(role.value, role.value) for role in Role]


class SignIn(LoginView):
    """The password sign-in page, which limits the number of attempts."""

    template_name = "sign_in.html"

    def get_context_data(self, **given: Any) -> dict[str, Any]:
        return {**super().get_context_data(**given), "has_sso": sso.provider() is not None}

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        sessions.begin(self.request, form.get_user())
        return HttpResponseRedirect(self.get_success_url())

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Normalize the name as the form does, or each spelling would get its own attempts.
        name = self.get_form().fields["username"].to_python(request.POST.get("username", ""))
        who = (name or "", request.META.get("REMOTE_ADDR", ""))
        if not sign_in.may_try_password(*who):
            return _refuse(request, "Too many attempts. Try again in five minutes.", 429)
        response = super().post(request, *args, **kwargs)
        if response.status_code == 302:
            sign_in.note_good_password(*who)
        return response


def _password(*, required: bool, help_text: str = "") -> forms.CharField:
    """Return a field for a new password, which the page never shows again."""
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(required=required, strip=False, widget=widget, help_text=help_text)


def _offer(field: forms.BoundField, choices: list[tuple[str, str]]) -> None:
    cast(forms.ChoiceField, field.field).choices = choices


class UserForm(OperatorForm):
    """The form that changes a user's role, disables or enables the user, or makes their link."""

    identified_by = ("user_name",)
    user_name = hidden()
    based_on = hidden()
    role = forms.ChoiceField(required=False)
    reason = reason()

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        _offer(self["role"], [*([] if self["role"].value() else [("", "no role")]), *_ROLES])

    @classmethod
    def initial_for(cls, subject: users.UserView) -> dict[str, Any]:
        return {"user_name": subject.name, "based_on": subject.version, "role": subject.role}

    def apply(self) -> Done:
        given = self.cleaned_data
        name, why = given["user_name"], given["reason"]
        if self.pressed == "link":
            link = sign_in.create_sign_in_link(self.actor, name, why)
            return Done(f"This link signs {name} in once, within an hour.", secret=link)
        if self.pressed == "disable":
            users.disable_user(self.actor, name, why)
            return Done(f"{name} is disabled. Their sessions, tokens and links no longer work.")
        enable = self.pressed == "enable"
        role = None if enable else given["role"]
        saved = users.save_user(
            self.actor, name, role, reason=why, enable=enable, based_on=given["based_on"]
        )
        return Done(f"The user is {'enabled' if enable else 'saved'}. {saved.in_words}")


class NewUserForm(OperatorForm):
    """The form that adds a user. It never changes a user who exists."""

    user_name = forms.CharField(
        label="Name", max_length=150, widget=forms.TextInput({"autocomplete": "off"})
    )
    role = forms.ChoiceField(choices=_ROLES, initial=Role.OPERATOR.value)
    password = _password(
        required=False, help_text="If you leave this empty, you get a sign-in link for the user."
    )
    reason = reason()

    def apply(self) -> Done:
        given = self.cleaned_data
        name, password, why = given["user_name"], given["password"] or None, given["reason"]
        saved = users.save_user(
            self.actor, name, given["role"], password, why, based_on=users.NO_USER
        )
        added = f"The user is added. {saved.in_words}"
        if password:
            return Done(added)
        link = sign_in.create_sign_in_link(self.actor, name, why)
        return Done(f"{added} This link signs the user in once, within an hour.", secret=link)

    def general_errors(self) -> list[str]:
        # Sending the form again as it comes back would add the user without a password.
        lost = self.data.get("password") and not self.has_error("password")
        return [*super().general_errors(), *(["Type the password again."] if lost else [])]


class PasswordForm(OperatorForm):
    """The form that sets a user's password, and changes nothing else."""

    user_name = forms.ChoiceField(label="User")
    password = _password(required=True)
    reason = reason()

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        names = [one.name for one in users.list_users(self.actor) if not one.uses_sso]
        _offer(self["user_name"], [("", "Choose a user"), *((name, name) for name in names)])

    def apply(self) -> Done:
        given = self.cleaned_data
        name = given["user_name"]
        saved = users.save_user(self.actor, name, None, given["password"], given["reason"])
        if name == self.actor.name:
            sessions.keep_signed_in(self.request, name)
        note = "" if saved.active else " The user is still disabled."
        return Done(f"The password of {name} is saved.{note}")


class NewTokenForm(OperatorForm):
    """The form that creates an API token."""

    token_name = forms.CharField(label="What it is for", max_length=limits.NAME_LENGTH)
    owner = forms.ChoiceField(help_text="The token can do only what both its owner and you can do.")
    role = forms.ChoiceField(choices=_ROLES, initial=Role.VIEWER.value)
    lifetime = forms.IntegerField(
        label="Days until it expires",
        required=False,
        min_value=1,
        widget=forms.NumberInput({"placeholder": "No expiry"}),
    )
    workflows = forms.MultipleChoiceField(
        label="Scope",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="If you choose workflows, the token can access only their tasks.",
    )
    reason = reason()

    def __init__(self, request: SignedRequest, **options: Any) -> None:
        super().__init__(request, **options)
        self.initial["owner"] = self.actor.name
        # A choice that has gone since the page was shown stays, so that the form keeps it.
        owner, scope = self["owner"].value(), self["workflows"].value() or ()
        owners = [one for one in users.list_users(self.actor) if one.active or one.name == owner]
        _offer(self["owner"], [(one.name, one.name) for one in owners])
        names = {*workflow_actions.workflow_names(self.actor), *scope}
        _offer(self["workflows"], [(name, name) for name in sorted(names)])

    def apply(self) -> Done:
        given = dict(self.cleaned_data)
        name, days = given.pop("token_name"), given.pop("lifetime")
        seconds = None if days is None else days * DAY
        secret = tokens.create_token(self.actor, name=name, seconds=seconds, **given)
        return Done(f"The token “{name}” is created.", secret=secret)

    def refuse(self, error: Exception) -> None:
        # The only conflict is an owner who has been disabled.
        if isinstance(error, Conflict):
            self.add_error("owner", str(error))
        else:
            super().refuse(error)


class RevokeTokenForm(OperatorForm):
    """The form that revokes an API token."""

    identified_by = ("token",)
    token = hidden()
    reason = reason()

    @classmethod
    def initial_for(cls, subject: tokens.TokenSummary) -> dict[str, Any]:
        return {"token": subject.id}

    def apply(self) -> Done:
        token = self.cleaned_data["token"]
        tokens.revoke_token(self.actor, token, self.cleaned_data["reason"])
        return Done(f"Token {token} is revoked, with any tokens and sign-in links that it created.")


@require_safe
def access_page(request: SignedRequest) -> HttpResponse:
    """Show a page of users and a page of tokens, newest token first. `search` narrows both."""
    search = request.GET.get("search", "").strip()

    def matches(*names: str) -> bool:
        return any(search.casefold() in name.casefold() for name in names)

    found_users = [one for one in users.list_users(request.actor) if matches(one.name)]
    found_tokens = [t for t in tokens.list_tokens(request.actor) if matches(t.name, t.owner)]
    return page(
        request,
        "access",
        "access.html",
        search=search,
        users=Paginator(found_users, _PAGE_SIZE).get_page(request.GET.get("users")),
        tokens=Paginator(found_tokens[::-1], _PAGE_SIZE).get_page(request.GET.get("tokens")),
    )


@require_GET
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Sign a user in with a one-time link."""
    if user := sign_in.redeem_sign_in_link(request.GET.get("code", "")):
        sessions.begin(request, user)
    elif sessions.actor_of(request) is None:
        return _refuse(request, "That link has been used, or has expired.", 403)
    return redirect("overview")


@require_GET
def start_sso(request: HttpRequest) -> HttpResponse:
    """Redirect the browser to the single sign-on provider."""
    provider, wanted = _provider(), request.GET.get("next", "")
    request.session["after_sso"] = wanted if is_ours(wanted) else reverse("overview")
    try:
        back = f"{config().console_url}{reverse('sso-back')}"
        response: HttpResponse = provider.client.authorize_redirect(request, back)
    except OSError as error:
        logger.warning("The single sign-on provider is not answering: %s", error)
        return _refuse(request, "The sign-on provider is not answering.", 503)
    return response


@require_GET
def finish_sso(request: HttpRequest) -> HttpResponse:
    """Verify the single sign-on provider's response, and sign the user in."""
    provider = _provider()
    checks = {
        "iss": {
            "essential": True,
            "values": [provider.issuer.rstrip("/") + end for end in ("", "/")],
        }
    }
    try:
        claims = provider.client.authorize_access_token(request, claims_options=checks)["userinfo"]
    except Exception as error:
        # Authlib and its dependencies have no common exception class for a refused token.
        logger.warning("A single sign-on was refused: %s: %s", type(error).__name__, error)
        return _refuse(request, "The provider's answer was refused. Try again.", 403)
    name = storable(str(claims.get("preferred_username") or claims.get("email") or claims["sub"]))
    try:
        user = sign_in.user_for_identity(
            claims["iss"], claims["sub"], name, provider.role_in(claims)
        )
    except Forbidden as refusal:
        return _refuse(request, str(refusal), 403)
    wanted = request.session.pop("after_sso", "overview")
    sessions.begin(request, user)
    return redirect(wanted)


def _provider() -> sso.Provider:
    if (found := sso.provider()) is None:
        raise Http404
    return found


def _refuse(request: HttpRequest, problem: str, status: int) -> HttpResponse:
    context = {"problem": problem, "has_sso": sso.provider() is not None}
    return render(request, SignIn.template_name, context, status=status)


urlpatterns = [
    page_path("access/", access_page, name="access"),
]
