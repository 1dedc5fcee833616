import uuid

from resilience.access import tokens, users
from resilience.access.actors import Actor, Role
from resilience.db.models import ApiToken
from tests.console.form_examples import Example


def new_name():
    return f"u{uuid.uuid4().hex[:8]}"


def new_user():
    return users.save_user(Actor.local(), new_name(), "operator")


def role(_):
    user = new_user()
    return {"user_name": user.name, "based_on": user.version, "role": "viewer"}


def revocation(_):
    tokens.create_token(Actor.local(), "viewer", "to revoke")
    return {"token": ApiToken.objects.latest("id").pk}


EXAMPLES = {
    name: Example("access/", values, Role.ADMIN)
    for name, values in {
        "UserForm": role,
        "NewUserForm": lambda _: {"user_name": new_name(), "role": "viewer"},
        "PasswordForm": lambda _: {"user_name": new_user().name, "password": "correct horse 9"},
        "NewTokenForm": lambda _: {"token_name": "app", "owner": new_user().name, "role": "viewer"},
        "RevokeTokenForm": revocation,
    }.items()
}
