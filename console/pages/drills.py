"""The pages and forms for drills."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from console.middleware import SignedRequest
from console.pages import forms
from console.pages.forms import page_path
from resilience.fallback_rules import agent_list, drills


@require_POST
def start_or_stop_drill(request: SignedRequest) -> HttpResponse:
    """Stop a drill if the form has `stop`, and otherwise start one."""
    form = request.POST
    kind, _, target = form.get("target", "").partition(" ")
    with forms.refusals_as_messages(request):
        if "stop" in form:
            drills.stop_drill(request.actor, form["stop"])
        else:
            seconds, share = (
                (forms.number(request, "minutes") or 0) * 60,
                forms.share(request, "share", 1),
            )
            drills.start_drill(
                request.actor, kind, target, form.get("fault", ""), share=share, seconds=seconds
            )
    if kind == "agent" and target:
        return redirect("agent", agent_list.find_definition(target).name)
    return redirect("dependencies" if kind == "dependency" else "agents")


urlpatterns = [
    page_path("drills/", start_or_stop_drill, name="drill"),
]
