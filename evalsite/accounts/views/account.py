"""What each user manages for themselves: their password and their API tokens."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from evalsite.accounts import tokens, users
from evalsite.accounts.guard import user_of
from evalsite.accounts.views import shown_once
from evalsite.accounts.views.forms import TokenForm
from evalsite.accounts.views.tables import TokenTable
from evalsite.conf.roles import Role, role_of
from evalsite.models import ApiToken
from trials.core.errors import InputError
from trials.web.common.actions import action


@sensitive_post_parameters()
def account(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    form = PasswordChangeForm(user, request.POST if request.method == "POST" else None, label_suffix="")
    if form.is_valid():
        users.set_password(user, form.cleaned_data["new_password1"])
        update_session_auth_hash(request, user)
        messages.success(request, "Your password is changed, and you are logged out everywhere else.")
        return redirect("account")
    return render(request, "accounts/account.html", {"form": form, "role": role_of(user).label})


@never_cache
def token_list(request: HttpRequest) -> HttpResponseBase:
    user = user_of(request)
    form, problem = TokenForm(role_of(user)), ""
    if request.method == "POST":
        filled = TokenForm(role_of(user), request.POST)
        try:
            return shown_once.redirect_with(request, "tokens", secret=tokens.create(user, **filled.checked()))
        except InputError as error:
            form, problem = filled, str(error)
    context = {"table": TokenTable(_tokens_for(user)), "form": form, "problem": problem}
    return shown_once.page(request, "accounts/tokens.html", context)


@action
def revoke_token(request: HttpRequest, pk: int) -> None:
    token = get_object_or_404(_tokens_for(user_of(request)), pk=pk)
    tokens.revoke(token)
    messages.success(request, f"The token {token.name} no longer works.")


def _tokens_for(user: User) -> QuerySet[ApiToken]:
    everyones = ApiToken.objects.select_related("user")
    return everyones if role_of(user) is Role.ADMIN else everyones.filter(user=user)
