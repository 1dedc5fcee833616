import json

from resilience.access.actors import Role
from resilience.db.keyring import keyring
from resilience.db.models import Destination
from tests.console.form_examples import Example


def add(_):
    address, _secret = json.loads(keyring().decrypt(Destination.objects.get(name="hook").sealed))
    return {"name": "second", "address": address, "reason": "A spare"}


def hook(_):
    return {"destination": "hook"}


EXAMPLES = {
    "AlertForm": Example("alerts/", lambda scene: {"alert": scene.ids["alert_id"], "do": "hour"}),
    "AddDestinationForm": Example("destinations/", add, Role.ADMIN),
    "TryDestinationForm": Example("destinations/", hook, Role.ADMIN),
    "RemoveDestinationForm": Example("destinations/", hook, Role.ADMIN, order=1),
}
