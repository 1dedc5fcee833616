"""Act on a form once, though a reload or a double click sends it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from resilience.policy.checks import storable
from resilience.policy.errors import Conflict
from resilience.policy.fingerprints import digest
from resilience.store import transaction
from resilience.store.database import now
from resilience.store.models.access import SentForm

# Longer than the session in which a page could be reloaded.
_KEPT_FOR = timedelta(days=30)


class AlreadySent(Conflict):
    """The form has been acted on before."""


@contextmanager
def only_once(key: str, what: str) -> Iterator[None]:
    """`key` is the form's own, and `what` names its secret. A refused form can be sent again."""
    with transaction.atomic():
        SentForm.objects.filter(sent_at__lt=now() - _KEPT_FOR).delete()
        if key and not SentForm.objects.get_or_create(digest=digest(storable(key)))[1]:
            raise AlreadySent(
                f"That form was already sent, so no second {what} was made. "
                "The first is not shown again."
            )
        yield
