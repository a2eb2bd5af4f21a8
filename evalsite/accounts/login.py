"""Logs people in: by name and password, or by the token in a link that `evalsite serve` or `evalsite login` prints."""

from collections.abc import Callable
from urllib.parse import parse_qs

from django import forms
from django.conf import settings
from django.contrib import auth
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils.encoding import escape_uri_path
from django.utils.http import escape_leading_slashes, url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from evalsite.accounts import lockout, login_links
from evalsite.accounts.rules import API_PREFIX
from evalsite.accounts.users import normal_name

Handler = Callable[[HttpRequest], HttpResponse]


class LoginForm(forms.Form):
    username = forms.CharField(max_length=150)
    password = forms.CharField(max_length=4096, strip=False)

    def clean_username(self) -> str:
        return normal_name(self.cleaned_data["username"])[:150]


def token_link_middleware(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        if request.method != "GET" or "token" not in request.GET or request.path.startswith(API_PREFIX):
            return get_response(request)
        query = request.GET.copy()
        del query["token"]
        address = escape_leading_slashes(escape_uri_path(request.path)) + (f"?{query.urlencode()}" if query else "")
        problem = _log_in_by_link(request, request.GET["token"])
        if problem and not request.user.is_authenticated:
            return _login_page(request, address, problem, 403)
        return _let_in(request, address)

    return middleware


@never_cache
@sensitive_post_parameters("token", "password")
def login(request: HttpRequest) -> HttpResponse:
    address = _next_address(request)
    if request.user.is_authenticated:
        return HttpResponseRedirect(address)
    if request.method != "POST":
        return _login_page(request, address)
    if "username" in request.POST:
        problem = _log_in_by_password(request)
    else:
        pasted = request.POST.get("token", "").strip()
        token = parse_qs(pasted.partition("?")[2]).get("token", [pasted])[0]  # People also paste the whole link.
        problem = _log_in_by_link(request, token)
    return _login_page(request, address, problem, 403) if problem else _let_in(request, address)


def locked_out(request: HttpRequest, *_: object) -> HttpResponse:
    """What django-axes answers in place of the login."""
    minutes = settings.AXES_COOLOFF_TIME.total_seconds() / 60
    problem = f"Too many failed logins. Try again in {minutes:.0f} minutes, or ask an admin to unlock your account."
    return _login_page(request, _next_address(request), problem, 429)


def _let_in(request: HttpRequest, address: str) -> HttpResponse:
    response = HttpResponseRedirect(address)
    lockout.remember_browser(response, request.user.get_username())
    return response


def _next_address(request: HttpRequest) -> str:
    address = request.POST.get("next") or request.GET.get("next", "")
    return address if url_has_allowed_host_and_scheme(address, allowed_hosts=None) else "/"


def _log_in_by_password(request: HttpRequest) -> str:
    """Returns why that failed, or an empty string."""
    form = LoginForm(request.POST)
    if form.is_valid() and (user := auth.authenticate(request, **form.cleaned_data)):
        auth.login(request, user)
        return ""
    return "That name and password do not match an account."


def _log_in_by_link(request: HttpRequest, token: str) -> str:
    """Returns why that failed, or an empty string. It is not throttled: the token is too long to guess."""
    if (user := login_links.use(token)) is None:
        return "That link has been used, has expired, or is not for this server."
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    return ""


def _login_page(request: HttpRequest, address: str, problem: str = "", status: int = 200) -> HttpResponse:
    with_password = User.objects.filter(is_active=True).exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX)
    context = {"next": address, "problem": problem, "has_accounts": with_password.exists()}
    return render(request, "login.html", context, status=status)
