"""Users and tokens, for admins."""

from django.http import HttpResponse
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import signing_in, tokens, users, workflows
from resilience.operations.actors import Role
from resilience.policy.windows import DAY


@forms.reads_or_posts
def access_page(request: SignedRequest) -> HttpResponse:
    secret = None
    if request.method == "POST":
        # A secret is sent in this one answer. A message would put it in the stored session.
        with forms.refusals_as_messages(request):
            if not (secret := _act(request)):
                return redirect("access")
    return page(
        request,
        "access",
        "access.html",
        users=users.list_users(request.actor),
        tokens=tokens.list_tokens(request.actor),
        workflows=workflows.workflow_names(request.actor),
        roles=list(Role),
        secret=secret,
        form={} if secret else request.POST,
    )


def _act(request: SignedRequest) -> tuple[str, str] | None:
    """Returns a secret that it has made, with what it is."""
    actor, form = request.actor, request.POST
    name, role = form.get("name", "").strip(), form.get("role", "")
    if "token_name" in form:
        days = forms.number(request, "days")
        seconds, scope = None if days is None else days * DAY, form.getlist("workflows")
        label, owner = form.get("token_name", ""), form.get("owner", "")
        return "token", tokens.create_token(
            actor, role, label, workflows=scope, seconds=seconds, owner=owner
        )
    if "revoke" in form:
        tokens.revoke_token(actor, form.get("revoke", ""))
    elif "disable" in form:
        users.disable_user(actor, name)
    else:
        if "link" not in form:
            users.save_user(actor, name, role, form.get("password") or None)
        if "link" in form or ("add" in form and not form.get("password")):
            return f"sign-in link for {name}", signing_in.create_sign_in_link(actor, name)
    return None
