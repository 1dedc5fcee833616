from django.http import HttpRequest, JsonResponse

from resilience.operations.health import database_answers


def healthz(request: HttpRequest) -> JsonResponse:
    database_answers()
    return JsonResponse({"status": "ok"})
