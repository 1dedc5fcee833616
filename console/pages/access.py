"""The sign-in pages, and the page on which admins manage users and tokens."""

import logging
from typing import Any

from django.contrib import messages
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET

from console import sessions, sso
from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import AlreadySent, only_once, page_path
from console.pages.shell import page
from resilience.access import sign_in, tokens, users
from resilience.access.actors import Role
from resilience.db.config import config
from resilience.errors import Forbidden, NotFound
from resilience.time_windows import DAY
from resilience.validation import storable
from resilience.workflows import workflow_actions

logger = logging.getLogger(__name__)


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


@forms.reads_or_posts
def access_page(request: SignedRequest) -> HttpResponse:
    """Show the users and tokens, and handle the forms that change them."""
    request.actor.require(Role.ADMIN)
    secret, typed = None, request.POST
    if request.method == "POST":
        # Show a secret in this response only. A flash message would store it in the session.
        with forms.refusals_as_messages(request):
            try:
                if not (secret := _apply_access_form(request)):
                    return redirect("access")
                typed = QueryDict()
            except AlreadySent as repeat:
                messages.info(request, str(repeat))
                return redirect("access")
            except NotFound as refusal:
                messages.error(request, str(refusal))
    scope = typed.getlist("workflows")
    return page(
        request,
        "access",
        "access.html",
        users=users.list_users(request.actor),
        tokens=tokens.list_tokens(request.actor),
        workflows=sorted({*workflow_actions.workflow_names(request.actor), *scope}),
        roles=list(Role),
        secret=secret,
        user_form=typed if "add" in typed else {},
        token_form=typed if "token_name" in typed else {},
        scope=scope,
        form_key=forms.new_key(),
    )


def _apply_access_form(request: SignedRequest) -> tuple[str, str] | None:
    """Apply the posted form. If it created a secret, return the secret's label and the secret."""
    actor, form = request.actor, request.POST
    name, role, key = form.get("name", "").strip(), form.get("role", ""), form.get("form_key", "")
    if "token_name" in form:
        days = forms.number(request, "days")
        seconds, scope = None if days is None else days * DAY, form.getlist("workflows")
        label, owner = form.get("token_name", ""), form.get("owner", "")
        with only_once(key, "token"):
            return "token", tokens.create_token(
                actor, role, label, workflows=scope, seconds=seconds, owner=owner
            )
    if "revoke" in form:
        tokens.revoke_token(actor, form.get("revoke", ""))
    elif "disable" in form:
        users.disable_user(actor, name)
    elif "link" in form:
        with only_once(key, "link"):
            return f"sign-in link for {name}", sign_in.create_sign_in_link(actor, name)
    elif "add" in form and not form.get("password"):
        with only_once(key, "link"):
            saved = users.save_user(actor, name, role, enable=False)
            if saved.active and not saved.uses_sso:
                return f"sign-in link for {name}", sign_in.create_sign_in_link(actor, name)
    else:
        # The page may be older than another admin's change, so save the role only if it was edited.
        changed = None if role == form.get("shown_role") else role
        password, enable = form.get("password") or None, "enable" in form
        if not users.save_user(actor, name, changed, password, enable=enable).active:
            messages.info(request, f"{name} is still disabled.")
    return None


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
    request.session["after_sso"] = wanted if forms.is_ours(wanted) else reverse("overview")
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
