"""Users and tokens, for admins."""

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.shell import page
from resilience.operations import signing_in, tokens, users, workflows
from resilience.operations.actors import Role
from resilience.operations.forms import AlreadySent, only_once
from resilience.policy.errors import NotFound
from resilience.policy.windows import DAY


@forms.reads_or_posts
def access_page(request: SignedRequest) -> HttpResponse:
    request.actor.require(Role.ADMIN)
    secret, typed = None, request.POST
    if request.method == "POST":
        # A secret is sent in this one answer. A message would put it in the stored session.
        with forms.refusals_as_messages(request):
            try:
                if not (secret := _act(request)):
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
        workflows=sorted({*workflows.workflow_names(request.actor), *scope}),
        roles=list(Role),
        secret=secret,
        user_form=typed if "add" in typed else {},
        token_form=typed if "token_name" in typed else {},
        scope=scope,
        form_key=forms.new_key(),
    )


def _act(request: SignedRequest) -> tuple[str, str] | None:
    """Returns a secret that it has made, with what it is."""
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
            return f"sign-in link for {name}", signing_in.create_sign_in_link(actor, name)
    elif "add" in form and not form.get("password"):
        with only_once(key, "link"):
            saved = users.save_user(actor, name, role, enable=False)
            if saved.active and not saved.uses_sso:
                return f"sign-in link for {name}", signing_in.create_sign_in_link(actor, name)
    else:
        # The page may be older than another admin's change, so a role left alone is not sent on.
        changed = None if role == form.get("shown_role") else role
        password, enable = form.get("password") or None, "enable" in form
        if not users.save_user(actor, name, changed, password, enable=enable).active:
            messages.info(request, f"{name} is still disabled.")
    return None
