"""Sign-in by password, by a one-time link, or through the single sign-on provider."""

import logging
from typing import Any

from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET

from console import sessions, sso
from console.pages import forms
from resilience.operations import signing_in
from resilience.policy.checks import storable
from resilience.policy.errors import Forbidden
from resilience.store.config import config

logger = logging.getLogger(__name__)


class SignIn(LoginView):
    template_name = "sign_in.html"

    def get_context_data(self, **given: Any) -> dict[str, Any]:
        return {**super().get_context_data(**given), "has_sso": sso.provider() is not None}

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        sessions.begin(self.request, form.get_user())
        return HttpResponseRedirect(self.get_success_url())

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # As the form will read it, or each spelling of one name would get its own attempts.
        name = self.get_form().fields["username"].to_python(request.POST.get("username", ""))
        who = (name or "", request.META.get("REMOTE_ADDR", ""))
        if not signing_in.may_try_password(*who):
            return _refuse(request, "Too many attempts. Try again in five minutes.", 429)
        response = super().post(request, *args, **kwargs)
        if response.status_code == 302:
            signing_in.note_good_password(*who)
        return response


@require_GET
def by_link(request: HttpRequest) -> HttpResponse:
    if user := signing_in.redeem_sign_in_link(request.GET.get("code", "")):
        sessions.begin(request, user)
    elif sessions.actor_of(request) is None:
        return _refuse(request, "That link has been used, or has expired.", 403)
    return redirect("overview")


@require_GET
def to_provider(request: HttpRequest) -> HttpResponse:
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
def from_provider(request: HttpRequest) -> HttpResponse:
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
        # The library and those beneath it have no common base for a token that they refuse.
        logger.warning("A single sign-on was refused: %s: %s", type(error).__name__, error)
        return _refuse(request, "The provider's answer was refused. Try again.", 403)
    name = storable(str(claims.get("preferred_username") or claims.get("email") or claims["sub"]))
    try:
        user = signing_in.user_for_identity(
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
