"""The views behind buttons make one change, report how it went, and return to the page."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from trials.core.errors import InputError


def action(view: Callable[..., HttpResponse | None]) -> Callable[..., HttpResponse]:
    """Accepts only POST and shows an InputError as a message. If the view returns nothing, the browser goes back."""

    @require_POST
    @wraps(view)
    def act(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            response = view(request, **arguments)
        except InputError as error:
            messages.error(request, str(error))
            response = None
        return response or HttpResponseRedirect(_came_from(request))

    return act


def _came_from(request: HttpRequest) -> str:
    address = request.POST.get("next") or request.headers.get("Referer", "")
    return address if url_has_allowed_host_and_scheme(address, {request.get_host()}) else "/"
