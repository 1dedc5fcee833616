"""Read the fields of a form."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods

from console.middleware import SignedRequest
from resilience.policy.errors import Conflict, InvalidValue

reads_or_posts = require_http_methods(["GET", "HEAD", "POST"])


def new_key() -> str:
    """For a form that makes a task, so that sending it twice makes one."""
    return f"form-{secrets.token_hex(6)}"


def number(request: SignedRequest, name: str) -> float | None:
    text = request.POST.get(name, "").strip()
    try:
        return float(text) if text else None
    except ValueError:
        raise InvalidValue(f"The {name.replace('_', ' ')} must be a number.") from None


def whole_number(request: SignedRequest, name: str) -> int | None:
    found = number(request, name)
    if found is not None and not found.is_integer():
        raise InvalidValue(f"The {name.replace('_', ' ')} must be a whole number.")
    return None if found is None else int(found)


def share(request: SignedRequest, name: str, otherwise: float) -> float:
    """People type percentages."""
    percent = number(request, name)
    return otherwise if percent is None else round(percent / 100, 10)


@contextmanager
def refusals_as_messages(request: SignedRequest) -> Iterator[None]:
    try:
        yield
    except (Conflict, InvalidValue) as error:
        messages.error(request, str(error))


def filters_in(request: SignedRequest, names: Iterable[str]) -> dict[str, str]:
    """Those that the address sets."""
    return {name: request.GET[name] for name in names if request.GET.get(name, "").strip()}


def back(request: SignedRequest, otherwise: str) -> HttpResponse:
    """To the page that the form names, if it is one of ours."""
    wanted = request.POST.get("back", "")
    return HttpResponseRedirect(wanted) if is_ours(wanted) else redirect(otherwise)


def is_ours(address: str) -> bool:
    return address.startswith("/") and url_has_allowed_host_and_scheme(address, None)
