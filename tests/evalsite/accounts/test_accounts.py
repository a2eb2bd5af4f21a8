import io
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from evalsite.accounts import login_links, users
from evalsite.conf.roles import Role, role_of
from evalsite.models import ApiToken
from tests.evalsite.accounts.people import PASSWORD, logged_in, user_in, with_token
from trials.core.errors import InputError

pytestmark = pytest.mark.django_db


def command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()), stderr=io.StringIO())
    return output.getvalue().strip()


def secret_on(response):
    assert "no-store" in response["Cache-Control"]
    return re.search(r'id="secret"[^>]*>([^<]+)', response.text)[1]


def me(token):
    return Client().get("/api/v1/me", headers={"Authorization": f"Bearer {token}"})


def test_an_admin_adds_changes_and_deletes_a_user():
    admin = logged_in("admin")
    first = secret_on(admin.post("/users/", {"name": "Night-Shift", "role": "operator"}, follow=True))
    user = User.objects.get(username="night-shift")
    assert (role_of(user), user.check_password(first)) == (Role.OPERATOR, True)
    assert first not in admin.get("/users/").text

    theirs = Client()
    theirs.force_login(user)
    admin.post(f"/users/{user.pk}/", {"do": "role", "role": "viewer"})
    assert theirs.get("/launch/").status_code == 403
    admin.post(f"/users/{user.pk}/", {"do": "disable"})
    assert theirs.get("/jobs/").status_code == 302
    assert "night-shift,viewer,disabled" in b"".join(admin.get("/users/?export=csv")).decode()
    admin.post(f"/users/{user.pk}/", {"do": "enable"})

    theirs.force_login(user)
    second = secret_on(admin.post(f"/users/{user.pk}/", {"do": "password"}, follow=True))
    assert User.objects.get(pk=user.pk).check_password(second)
    assert theirs.get("/jobs/").status_code == 302
    admin.post(f"/users/{user.pk}/", {"do": "remove"})
    assert not User.objects.filter(pk=user.pk).exists()


def test_changing_ones_own_password_ends_other_sessions_and_unused_links():
    here, elsewhere, link = logged_in("viewer"), logged_in("viewer"), login_links.new_token(user_in("viewer"))
    new = "another long password"
    here.post("/account/", {"old_password": PASSWORD, "new_password1": new, "new_password2": new})
    assert [client.get("/jobs/").status_code for client in (here, elsewhere)] == [200, 302]
    assert login_links.use(link) is None


def test_enabling_a_user_brings_no_old_session_back():
    theirs, another = logged_in("viewer"), logged_in("operator")
    command("user", "disable", "viewer")
    command("user", "enable", "viewer")
    assert (theirs.get("/jobs/").status_code, another.get("/jobs/").status_code) == (302, 200)
    assert logged_in("viewer").get("/jobs/").status_code == 200


def test_reloading_the_page_that_shows_a_secret_changes_nothing():
    admin, viewer = logged_in("admin"), user_in("viewer")
    for address, form, page in [
        ("/users/", {"name": "new", "role": "viewer"}, "/users/"),
        (f"/users/{viewer.pk}/", {"do": "password"}, "/users/"),
        (f"/users/{user_in('admin').pk}/", {"do": "password"}, "/users/"),
        ("/tokens/", {"name": "ci", "role": "viewer"}, "/tokens/"),
    ]:
        assert admin.post(address, form).url == page
        secret = secret_on(admin.get(page))
        assert secret not in admin.get(page).text + str(dict(admin.session))


@pytest.mark.parametrize(
    ("name", "cause"), [("ADMIN", "already exists"), ("Owner", "is kept"), ("a b", "valid"), ("x" * 151, "at most 150")]
)
def test_a_name_that_cannot_be_had_is_refused_with_its_cause(name, cause):
    assert cause in logged_in("admin").post("/users/", {"name": name, "role": "viewer"}).text
    assert User.objects.count() == 1


def test_the_last_admin_stays():
    with pytest.raises(InputError, match="no admin"):
        users.set_enabled(users.owner(), False)
    admin = user_in("admin")
    users.set_enabled(users.owner(), False)
    for change in (lambda user: users.set_role(user, Role.VIEWER), users.remove):
        with pytest.raises(InputError, match="no admin"):
            change(User.objects.get(pk=admin.pk))
    assert role_of(User.objects.get(pk=admin.pk)) is Role.ADMIN


def test_the_commands_manage_users_and_tokens(monkeypatch):
    password = command("user", "add", "ci", "--role", "admin")
    assert User.objects.get(username="ci").check_password(password)
    monkeypatch.setattr("sys.stdin", io.StringIO("my own long phrase\r\nshort\n"))
    assert command("user", "password", "ci", "--password-stdin") == ""
    with pytest.raises(InputError, match="too short"):
        command("user", "password", "ci", "--password-stdin")
    assert User.objects.get(username="ci").check_password("my own long phrase")

    token = command("token", "add", "nightly", "--user", "ci")
    assert me(token).json() == {"user": "ci", "token": "nightly", "role": "operator"}
    assert command("token", "list") == "nightly\tci\toperator"
    command("token", "revoke", "nightly", "--user", "ci")
    assert me(token).status_code == 401
    command("user", "role", "ci", "viewer")
    command("user", "disable", "ci")
    assert command("user", "list") == "ci\tviewer\tdisabled\nowner\tadmin"


def test_a_token_is_shown_once_stored_as_a_digest_and_revoked_by_its_user_or_an_admin():
    operator = logged_in("operator")
    token = secret_on(operator.post("/tokens/", {"name": "ci", "role": "viewer"}, follow=True))
    row = ApiToken.objects.get()
    assert token[4:] not in operator.get("/tokens/").text + str(ApiToken.objects.values().get())
    assert me(token).json()["role"] == "viewer"
    assert "has a token named" in operator.post("/tokens/", {"name": "ci", "role": "viewer"}).text
    assert logged_in("viewer").post(f"/tokens/{row.pk}/revoke/").status_code == 404
    assert me(token).status_code == 200
    logged_in("admin").post(f"/tokens/{row.pk}/revoke/")
    assert me(token).status_code == 401


def test_a_token_never_outranks_or_outlives_its_user():
    logged_in("viewer").post("/tokens/", {"name": "ci", "role": "admin"})
    assert not ApiToken.objects.exists()
    script = with_token("operator")
    users.set_role(user_in("operator"), Role.VIEWER)
    assert script.get("/api/v1/me").json()["role"] == "viewer"
    users.set_enabled(user_in("operator"), False)
    assert script.get("/api/v1/me").status_code == 401


def test_a_token_expires():
    token = command("token", "add", "brief", "--days", "1")
    assert me(token).status_code == 200
    ApiToken.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert me(token).status_code == 401
