from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache

from evalsite.accounts import users
from evalsite.accounts.views import shown_once
from evalsite.accounts.views.forms import RoleForm, UserForm
from evalsite.accounts.views.tables import UserTable
from evalsite.conf.roles import GRANTABLE
from trials.core.errors import InputError
from trials.web.common.actions import action


@never_cache
def user_list(request: HttpRequest) -> HttpResponseBase:
    form, problem = UserForm(request.POST if request.method == "POST" else None), ""
    if form.is_bound:
        try:
            password = users.add(**form.checked())
            name = users.normal_name(form.cleaned_data["name"])
            return shown_once.redirect_with(request, "users", password=password, password_of=name)
        except InputError as error:
            problem = str(error)
    table = UserTable(User.objects.order_by("username"))
    context = {"table": table, "form": form, "problem": problem, "roles": GRANTABLE, "owner": users.OWNER_NAME}
    return shown_once.page(request, "accounts/users.html", context)


@never_cache
@action
def change(request: HttpRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    match request.POST.get("do"):
        case "password":
            password = users.set_password(user)
            if user == request.user:
                update_session_auth_hash(request, user)
            return shown_once.redirect_with(request, "users", password=password, password_of=user.username)
        case "role":
            users.set_role(user, role := RoleForm(request.POST).checked()["role"])
            messages.success(request, f"{user} now has the role {role.label}.")
        case "enable" | "disable" as doing:
            users.set_enabled(user, doing == "enable")
            messages.success(request, f"{user} is {doing}d.")
        case "unlock":
            users.unlock(user)
            messages.success(request, f"The failed logins of {user} are forgotten.")
        case "remove":
            users.remove(user)
            messages.success(request, f"{user} is deleted. The activity log keeps what they did.")
        case _:
            raise InputError("Choose what to change.")
    return redirect("users")
