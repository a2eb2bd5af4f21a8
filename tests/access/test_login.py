from datetime import timedelta
from ipaddress import ip_network

import pytest
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import F
from django.test import Client

from evalsite import public_address
from evalsite.accounts import users
from evalsite.proxy import forwarded
from tests.access.people import PASSWORD, logged_in, user_in

pytestmark = pytest.mark.django_db


def log_in(name="viewer", password=PASSWORD, address="192.0.2.1", **more):
    return Client(REMOTE_ADDR=address).post("/login/", {"username": name, "password": password, **more})


def test_the_printed_link_logs_the_owner_in_as_an_admin(client):
    assert 'name="password"' not in client.get("/login/").text
    assert client.get("/jobs/?token=wrong").status_code == 403
    assert client.get(f"/users/?token={settings.OWNER_TOKEN}").url == "/users/"
    assert client.get("/users/").status_code == 200


def test_disabling_the_owner_stops_the_link(client):
    user_in("admin")
    users.set_enabled(users.owner(), False)
    refusal = client.get(f"/?token={settings.OWNER_TOKEN}")
    assert (refusal.status_code, "link is disabled" in refusal.text) == (403, True)


def test_a_password_logs_in_whatever_the_case_of_the_name_and_leads_only_to_our_own_pages():
    user_in("viewer")
    assert log_in(" Viewer", next="/jobs/").url == "/jobs/"
    assert log_in(next="//elsewhere.example/").url == "/"
    assert [log_in(name).status_code for name in ("nobody", "a\0b", "x" * 5000, "")] == [403] * 4
    assert log_in(password=PASSWORD.upper()).status_code == 403


def test_ten_failures_lock_the_name_everywhere_until_time_passes():
    user_in("viewer"), user_in("operator")
    tries = [log_in("VIEWER" if n % 2 else "viewer", "wrong", f"192.0.2.{n}").status_code for n in range(10)]
    assert tries == [403] * 9 + [429]
    locked = log_in(address="192.0.2.200")
    assert (locked.status_code, "Too many failed logins" in locked.text) == (429, True)
    assert log_in("operator").status_code == 302
    assert "wrong" not in "".join(AccessAttempt.objects.values_list("post_data", flat=True))

    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert log_in().status_code == 302


def test_ten_failures_lock_the_address_but_not_the_owners_link(client):
    user_in("viewer")
    for number in range(10):
        log_in(f"name{number}", address="127.0.0.1")
    assert (log_in(address="127.0.0.1").status_code, log_in().status_code) == (429, 302)
    assert client.get(f"/?token={settings.OWNER_TOKEN}", follow=True).wsgi_request.user == users.owner()


def test_an_admin_unlocks_an_account():
    viewer = user_in("viewer")
    for _ in range(10):
        log_in(password="wrong")
    logged_in("admin").post(f"/users/{viewer.pk}/", {"do": "unlock"})
    assert log_in().status_code == 302


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions():
    here, elsewhere = logged_in("viewer"), logged_in("viewer")

    def change(old, new):
        return here.post("/account/", {"old_password": old, "new_password1": new, "new_password2": new})

    assert "entered incorrectly" in change("wrong", "a fine new phrase").text
    assert "too common" in change(PASSWORD, "1234567890").text
    assert change(PASSWORD, "a fine new phrase").status_code == 302
    assert (here.get("/jobs/").status_code, elsewhere.get("/jobs/").status_code) == (200, 302)
    assert (log_in().status_code, log_in(password="a fine new phrase").status_code) == (403, 302)


@pytest.mark.parametrize(
    ("peer", "header", "client", "scheme"),
    [
        ("10.0.0.1", "198.51.100.7", "198.51.100.7", "https"),
        ("::ffff:10.0.0.1", "198.51.100.7", "198.51.100.7", "https"),
        ("10.0.0.1", "192.0.2.66, 198.51.100.7, 10.0.0.2", "198.51.100.7", "https"),
        ("10.0.0.1", "nonsense", "10.0.0.1", "https"),
        ("198.51.100.7", "192.0.2.66", "198.51.100.7", "http"),
    ],
)
def test_only_a_listed_proxy_is_believed(settings, peer, header, client, scheme):
    settings.PROXIES = [ip_network("10.0.0.0/8")]
    headers = [(b"x-forwarded-for", header.encode()), (b"x-forwarded-proto", b"https")]
    scope = {"type": "http", "scheme": "http", "client": [peer, 5000], "headers": headers}
    scope |= forwarded(scope)
    assert (scope["client"][0], scope["scheme"]) == (client, scheme)


def test_the_public_address_is_read_as_an_origin():
    assert public_address.origin(" HTTPS://Evals.Example:443/") == "https://evals.example"
    assert public_address.host_names("https://[::1]:8443") == ["[::1]"]
    for wrong in ("evals.example", "https://evals.example/evalsite"):
        with pytest.raises(ValueError, match="not a scheme"):
            public_address.origin(wrong)
