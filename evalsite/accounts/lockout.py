"""Tells django-axes whose failed logins to count together.

They count against the address that they come from. If a name could be locked, anyone who knew it could keep its user
out. A browser in which the user has logged in before has a count of its own, since a stranger may share its address.
"""

from datetime import timedelta
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any

from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

_USUAL_LIMIT = 10
# Someone with many addresses gets few guesses from each, once a name has had this many failures.
_FAILURES_OF_AN_ATTACK = 50
_LIMIT_IN_AN_ATTACK = 2
_BROWSER_KNOWN_FOR = timedelta(days=365)
# Typed names are put in lower case, so none can start with this.
_KNOWN_BROWSER = "Known browser of "

Credentials = dict[str, Any] | None


def remember_browser(response: HttpResponse, name: str) -> None:
    response.set_signed_cookie(
        settings.KNOWN_BROWSER_COOKIE_NAME,
        "1",
        salt=name,
        max_age=_BROWSER_KNOWN_FOR,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def forget_failures(name: str) -> None:
    AccessAttempt.objects.filter(username__in=[name, _KNOWN_BROWSER + name]).delete()


def counted_name(request: HttpRequest, credentials: Credentials) -> str:
    name = str((credentials or {}).get("username", ""))
    cookie = request.get_signed_cookie(settings.KNOWN_BROWSER_COOKIE_NAME, None, name, _BROWSER_KNOWN_FOR)
    return _KNOWN_BROWSER + name if cookie else name


def counted_address(request: HttpRequest) -> str | None:
    """One machine usually has a whole /64 of IPv6 addresses."""
    try:
        address = ip_address(request.META.get("REMOTE_ADDR", ""))
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False).network_address)
    return str(address)


def counted_by(request: HttpRequest, credentials: Credentials) -> list[str]:
    return ["username"] if counted_name(request, credentials).startswith(_KNOWN_BROWSER) else ["ip_address"]


def failure_limit(request: HttpRequest, credentials: Credentials) -> int:
    since = timezone.now() - settings.AXES_COOLOFF_TIME
    recent = AccessAttempt.objects.filter(username=counted_name(request, credentials), attempt_time__gte=since)
    failures = recent.aggregate(total=Sum("failures_since_start", default=0))["total"]
    return _LIMIT_IN_AN_ATTACK if failures >= _FAILURES_OF_AN_ATTACK else _USUAL_LIMIT
