from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from console.middleware import SignedRequest
from resilience.operations.health import database_answers
from resilience.operations.metrics import show_metrics


def healthz(request: HttpRequest) -> JsonResponse:
    database_answers()
    return JsonResponse({"status": "ok"})


@require_safe
def metrics(request: SignedRequest) -> HttpResponse:
    return HttpResponse(
        show_metrics(request.actor), content_type="text/plain; version=0.0.4; charset=utf-8"
    )
