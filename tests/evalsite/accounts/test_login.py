import io
from datetime import timedelta
from ipaddress import ip_network

import pytest
from axes.models import AccessAttempt
from django.core.management import call_command
from django.db.models import F
from django.test import Client

from evalsite.accounts import login_links, users
from evalsite.models import LoginLink
from evalsite.server.proxy import forwarded
from tests.evalsite.accounts.people import PASSWORD, logged_in, user_in
from trials.core.errors import InputError

pytestmark = pytest.mark.django_db


def log_in(name="viewer", password=PASSWORD, address="192.0.2.1", **more):
    return Client(REMOTE_ADDR=address).post("/login/", {"username": name, "password": password, **more})


def printed_link(*user):
    call_command("login", *user, stdout=(output := io.StringIO()))
    return output.getvalue().strip()


def test_the_printed_link_logs_the_owner_in_once(client):
    assert 'name="password"' not in client.get("/login/").text
    assert client.get("/jobs/?token=wrong").status_code == 403
    link = printed_link().replace("/?", "/users/?")
    assert link.partition("=")[2] not in str(LoginLink.objects.values().get())
    assert client.get(link).url == "/users/"
    assert client.get(link, follow=True).status_code == 200  # who is logged in already loses nothing
    again = Client().get(link)
    assert (again.status_code, "has been used" in again.text, "evalsite login" in again.text) == (403, True, True)


def test_a_link_may_be_pasted_and_be_for_any_user(client):
    viewer = user_in("viewer")
    assert client.post("/login/", {"token": printed_link("Viewer")}, follow=True).wsgi_request.user == viewer


def test_a_link_expires(client):
    link = printed_link()
    LoginLink.objects.update(expires_at=F("expires_at") - login_links.LIFETIME)
    assert client.get(link).status_code == 403


def test_disabling_a_user_ends_their_links_for_good(client):
    user_in("admin")
    link = printed_link()
    users.set_enabled(users.owner(), False)
    with pytest.raises(InputError, match="owner is disabled"):
        printed_link()
    users.set_enabled(users.owner(), True)
    assert client.get(link).status_code == 403


def test_a_password_logs_in_whatever_the_case_of_the_name_and_leads_only_to_our_own_pages():
    user_in("viewer")
    assert log_in(" Viewer", next="/jobs/").url == "/jobs/"
    assert log_in(next="//elsewhere.example/").url == "/"
    assert [log_in(name).status_code for name in ("nobody", "a\0b", "x" * 5000, "")] == [403] * 4
    assert log_in(password=PASSWORD.upper()).status_code == 403


def test_ten_failures_lock_their_address_and_no_other_until_time_passes():
    user_in("viewer")
    assert [log_in("VIEWER" if n % 2 else "viewer", "wrong").status_code for n in range(10)] == [403] * 9 + [429]
    locked = log_in()
    assert (locked.status_code, "Too many failed logins" in locked.text) == (429, True)
    assert log_in(address="192.0.2.2").status_code == 302
    assert "wrong" not in "".join(AccessAttempt.objects.values_list("post_data", flat=True))

    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert log_in().status_code == 302


def test_many_addresses_get_few_guesses_each_and_lock_no_user_out():
    user_in("viewer")
    for number in range(50):
        log_in(password="wrong", address=f"198.51.100.{number}")
    assert [log_in(password="wrong").status_code for _ in range(2)] == [403, 429]
    assert (log_in().status_code, log_in(address="192.0.2.2").status_code) == (429, 302)


def test_an_ipv6_network_counts_as_one_address():
    user_in("viewer")
    for number in range(10):
        log_in(password="wrong", address=f"2001:db8::{number}")
    assert (log_in(address="2001:db8::ff").status_code, log_in(address="2001:db8:1::1").status_code) == (429, 302)


def test_a_stranger_at_the_same_address_stops_neither_a_known_browser_nor_a_link(client):
    user_in("viewer"), user_in("operator")

    def in_the_known_browser(name="viewer", password=PASSWORD):
        client.post("/logout/")
        return client.post("/login/", {"username": name, "password": password}).status_code

    in_the_known_browser()
    for name in ["viewer", "Known browser of viewer"] * 10:
        log_in(name, "wrong", "127.0.0.1")
    assert log_in(address="127.0.0.1").status_code == 429
    assert (in_the_known_browser("operator"), in_the_known_browser()) == (429, 302)
    assert Client().get(printed_link()).status_code == 302

    assert [in_the_known_browser(password="wrong") for _ in range(10)] == [403] * 9 + [429]
    users.unlock(user_in("viewer"))
    assert in_the_known_browser() == 302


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
