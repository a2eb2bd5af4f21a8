"""Carries a new password or token over a redirect, so that reloading the page that shows it makes no other.

It travels in a cookie, because the session would put it into the database.
"""

from django.conf import settings
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect

from trials.web.common.base_tables import table_page

_COOKIE = "evalsite_shown_once"
_LIFETIME_SEC = 60


def redirect_with(request: HttpRequest, route: str, **secrets: str) -> HttpResponse:
    response = redirect(route)
    response.set_cookie(
        _COOKIE,
        signing.dumps(secrets, salt=_salt(request)),
        max_age=_LIFETIME_SEC,
        path=response["Location"],
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Strict",
    )
    return response


def page(request: HttpRequest, template: str, context: dict[str, object]) -> HttpResponseBase:
    """A page of tables, with what `redirect_with` was given in its context."""
    try:
        secrets = signing.loads(request.COOKIES.get(_COOKIE, ""), salt=_salt(request), max_age=_LIFETIME_SEC)
    except signing.BadSignature:
        return table_page(request, template, context)
    response = table_page(request, template, context | secrets)
    response.delete_cookie(_COOKIE, path=request.path)
    return response


def _salt(request: HttpRequest) -> str:
    return f"shown once to {request.user.pk}"
