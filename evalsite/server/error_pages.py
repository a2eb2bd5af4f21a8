"""What a request gets when nothing else can answer it: JSON from the API, and a plain page in the browser."""

import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from evalsite.api.urls import PREFIX
from evalsite.conf.failures import full_disk


def server_error(request: HttpRequest) -> HttpResponse:
    """Django calls it while it handles the exception."""
    sentence = full_disk(sys.exception())
    status = 507 if sentence else 500
    if request.path_info.startswith(PREFIX):
        return JsonResponse({"detail": sentence or "The server broke. Its output says why."}, status=status)
    return HttpResponse(render_to_string("500.html", {"full_disk": sentence}), status=status)


def no_such_call(request: HttpRequest, exception: Exception) -> HttpResponse:
    return JsonResponse({"detail": "There is no such call. /api/docs/ lists them all."}, status=404)
