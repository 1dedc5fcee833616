"""Read the fields of a form."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods

from console.middleware import SignedRequest
from resilience.db import connections
from resilience.db.database import now
from resilience.db.models.access import SentForm
from resilience.errors import Conflict, InvalidValue
from resilience.hashing import digest
from resilience.validation import storable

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


# Longer than the session in which a page could be reloaded.
_KEPT_FOR = timedelta(days=30)


class AlreadySent(Conflict):
    """The form has been acted on before."""


@contextmanager
def only_once(key: str, what: str) -> Iterator[None]:
    """`key` is the form's own, and `what` names its secret. A refused form can be sent again."""
    with connections.atomic():
        SentForm.objects.filter(sent_at__lt=now() - _KEPT_FOR).delete()
        if key and not SentForm.objects.get_or_create(digest=digest(storable(key)))[1]:
            raise AlreadySent(
                f"That form was already sent, so no second {what} was made. "
                "The first is not shown again."
            )
        yield
