"""Helpers for forms: reading fields, showing errors, redirecting, and refusing a repeated form."""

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
# A sent form is remembered for longer than any session in which its page could be reloaded.
_KEPT_FOR = timedelta(days=30)


class AlreadySent(Conflict):
    """The error for a form that was already submitted and applied."""


def new_key() -> str:
    """Return a new idempotency key for a form, so that submitting it twice acts only once."""
    return f"form-{secrets.token_hex(6)}"


def number(request: SignedRequest, name: str) -> float | None:
    """Return a posted field as a number, or None if it is empty."""
    text = request.POST.get(name, "").strip()
    try:
        return float(text) if text else None
    except ValueError:
        raise InvalidValue(f"The {name.replace('_', ' ')} must be a number.") from None


def whole_number(request: SignedRequest, name: str) -> int | None:
    """Return a posted field as an integer, or None if it is empty."""
    found = number(request, name)
    if found is not None and not found.is_integer():
        raise InvalidValue(f"The {name.replace('_', ' ')} must be a whole number.")
    return None if found is None else int(found)


def share(request: SignedRequest, name: str, otherwise: float) -> float:
    """Return a posted percentage as a share (50 becomes 0.5), or `otherwise` if it is empty."""
    percent = number(request, name)
    return otherwise if percent is None else round(percent / 100, 10)


@contextmanager
def refusals_as_messages(request: SignedRequest) -> Iterator[None]:
    """Catch `Conflict` and `InvalidValue`, and show them as error messages on the page."""
    try:
        yield
    except (Conflict, InvalidValue) as error:
        messages.error(request, str(error))


def filters_in(request: SignedRequest, names: Iterable[str]) -> dict[str, str]:
    """Return the named filters that have a value in the URL's query."""
    return {name: request.GET[name] for name in names if request.GET.get(name, "").strip()}


def back(request: SignedRequest, otherwise: str) -> HttpResponse:
    """Redirect to the page in the form's `back` field if it is on this site, or else to
    `otherwise`.
    """
    wanted = request.POST.get("back", "")
    return HttpResponseRedirect(wanted) if is_ours(wanted) else redirect(otherwise)


def is_ours(address: str) -> bool:
    """Whether a URL is a path on this site, and so is safe to redirect to."""
    return address.startswith("/") and url_has_allowed_host_and_scheme(address, None)


@contextmanager
def only_once(key: str, what: str) -> Iterator[None]:
    """Run the block in a transaction, or raise `AlreadySent` if the form was applied before.

    `key` is the form's idempotency key, and `what` names the secret that the form creates. If the
    block raises an error, the form can be submitted again.
    """
    with connections.atomic():
        SentForm.objects.filter(sent_at__lt=now() - _KEPT_FOR).delete()
        if key and not SentForm.objects.get_or_create(digest=digest(storable(key)))[1]:
            raise AlreadySent(
                f"That form was already sent, so no second {what} was made. "
                "The first is not shown again."
            )
        yield
