"""What a request gets when nothing else can answer it: JSON from the API, and a plain page in the browser."""

import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.views.defaults import page_not_found

from evalsite.accounts.rules import API_PREFIX
from evalsite.conf import full_disk


def server_error(request: HttpRequest) -> HttpResponse:
    sentence = full_disk.explain(sys.exception())  # Django calls this view while it handles the exception.
    status = 507 if sentence else 500
    if request.path_info.startswith(API_PREFIX):
        return JsonResponse({"detail": sentence or "The server broke. Its output says why."}, status=status)
    return HttpResponse(render_to_string("500.html", {"full_disk": sentence}), status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith(API_PREFIX):
        return JsonResponse({"detail": "There is no such call. /api/docs/ lists them all."}, status=404)
    return page_not_found(request, exception)
