"""Sign-in by password, or by a one-time link."""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.views import LoginView
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET

from resilience.operations import access
from resilience.policy.fingerprints import task_identity

_TRIES = 10
_LOCKOUT_SECONDS = 300


class SignIn(LoginView):
    template_name = "sign_in.html"

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        who = (request.POST.get("username", "").strip(), request.META.get("REMOTE_ADDR"))
        counter = f"sign-in:{task_identity(*who)}"
        # Counted before the check, so that guesses sent together are counted too.
        cache.add(counter, 0, _LOCKOUT_SECONDS)
        if cache.incr(counter) > _TRIES:
            return _refuse(request, "Too many attempts. Try again in five minutes.", 429)
        response = super().post(request, *args, **kwargs)
        if response.status_code == 302:
            cache.delete(counter)
        return response


@require_GET
def by_link(request: HttpRequest) -> HttpResponse:
    if user := access.redeem_sign_in_link(request.GET.get("code", "")):
        login(request, user)
    elif not request.user.is_authenticated:
        return _refuse(request, "That link has been used, or has expired.", 403)
    return redirect("tasks")


def _refuse(request: HttpRequest, problem: str, status: int) -> HttpResponse:
    return render(request, SignIn.template_name, {"problem": problem}, status=status)
