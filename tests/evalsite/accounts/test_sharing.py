import csv
import io
import re
from importlib import import_module

from django.apps import apps
from django.test import Client

from evalsite.accounts import users
from evalsite.models import SharedLeaderboard
from tests.evalsite.accounts.people import logged_in, user_in
from tests.factories import PASS, entry_spec, make_job, play
from trials.jobs import lifecycle, removal
from trials.models import Entry


def share(query=""):
    logged_in("operator").post(f"/shares/?{query}")
    return SharedLeaderboard.objects.first().get_absolute_url()


def rows(link):
    return list(csv.DictReader(io.StringIO(b"".join(Client().get(f"{link}?export=csv")).decode("utf-8-sig"))))


def test_a_stranger_sees_the_figures_and_no_way_further(results):
    link = share(f"job={results.job.pk}&by=task")
    response = Client().get(link)
    assert "33.3%" in response.text
    for private in ("private output", "HTTP 502", "/app/done", "solve.sh", "test.sh"):
        assert private not in response.text
    assert set(re.findall(r'<a [^>]*href="([^"]*)"', response.text)) == {"#main", "/", "?export=csv"}
    assert not re.search("/(trials|attempts|tasks|jobs)/", response.text)
    assert (response["X-Robots-Tag"], response["Referrer-Policy"]) == ("noindex", "same-origin")
    assert not response.cookies
    assert {row["cluster"]: row["score"] for row in rows(link)} == {"one": "1.0", "three": "0.0", "two": "0.0"}
    assert Client().post(link).status_code == 405


def test_the_link_keeps_to_what_was_shared(results, tmp_path):
    lifecycle.cancel_job(results.open_job)
    link = share(f"dataset={results.dataset.pk}")
    bare = share()
    before = rows(bare)
    later = make_job(tmp_path, entries=[entry_spec("command", options={"run": "unreleased-agent"})])
    play(PASS)
    assert rows(bare) == before
    assert "unreleased" not in Client().get(f"{link}?job={later.pk}&dataset={later.versions.get().dataset_id}").text


def test_the_link_shows_no_command_line(db, tmp_path):
    make_job(tmp_path, entries=[entry_spec("command", options={"run": "cat the-answer"})])
    play(PASS)
    link = share()
    assert "the-answer" not in Client().get(link).text + str(rows(link))
    Entry.objects.update(label="Our agent")
    assert "Our agent" in Client().get(link).text


def test_the_link_ends_when_it_is_revoked_or_its_job_deleted(results):
    revoked, of_deleted = share(), share(f"job={results.job.pk}")
    operator = logged_in("operator")
    assert revoked in operator.get("/shares/").text
    operator.post(f"/shares/{SharedLeaderboard.objects.last().pk}/revoke/")
    assert [Client().get(link).status_code for link in (revoked, of_deleted)] == [404, 200]
    removal.delete_job(results.job)
    assert Client().get(of_deleted).status_code == 404
    assert of_deleted not in operator.get("/shares/").text


def test_deleting_a_user_revokes_their_links_and_no_others(results):
    theirs = share()
    logged_in("admin").post("/shares/")
    anothers = SharedLeaderboard.objects.first().get_absolute_url()
    users.remove(user_in("operator"))
    assert [Client().get(link).status_code for link in (theirs, anothers)] == [404, 200]


def test_an_upgrade_revokes_the_links_of_users_and_jobs_that_are_gone(results):
    kept = share(f"job={results.job.pk}")
    SharedLeaderboard.objects.create(by="deleted", query=f"job={results.job.pk}")
    SharedLeaderboard.objects.create(by="operator", query=f"job={results.job.pk}&job=999")
    import_module("evalsite.migrations.0002_sessions_and_login_links").revoke_orphaned_shares(apps, None)
    assert SharedLeaderboard.objects.get().get_absolute_url() == kept


def test_an_empty_site_has_nothing_to_share(db):
    assert logged_in("operator").post("/shares/").status_code == 400
    assert not SharedLeaderboard.objects.exists()
