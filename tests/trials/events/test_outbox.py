import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tests.factories import FAIL, OUTAGE, PASS, make_job, play
from trials.events import outbox, targets
from trials.jobs import lifecycle
from trials.models import Delivery

pytestmark = pytest.mark.django_db


@pytest.fixture
def hooked(settings):
    settings.HOOKS, settings.BACKOFF_SEC = ["builtins:len"], 0
    return targets.configured()[0]


def events():
    return [json.loads(body) for body in Delivery.objects.order_by("pk").values_list("body", flat=True)]


def test_with_nowhere_to_send_them_events_cost_no_query(tmp_path, django_assert_num_queries):
    with CaptureQueriesContext(connection) as queries:
        job = make_job(tmp_path)
        [attempt] = play(PASS)
    assert not [query for query in queries if "trials_delivery" in query["sql"]]
    with django_assert_num_queries(0):
        outbox.job_event("job.finished", job.pk)
        outbox.trial_event("trial.finished", attempt.trial_id)
        outbox.phase_events(attempt.pk, [{"phase": "agent"}])


def test_a_jobs_story_is_told_in_order(hooked, tmp_path):
    job = make_job(tmp_path, tasks=("one", "two"))
    play(OUTAGE, FAIL)
    lifecycle.pause(job, "Lunch.")
    lifecycle.resume(job)
    lifecycle.cancel_job(job)
    lifecycle.cancel_job(job)
    lifecycle.void(job.trials.get(outcome="failed"), "Flaky.", "me")
    told = events()
    assert [event["type"] for event in told] == [
        *("job.started", "trial.started", "trial.retrying", "trial.started", "trial.finished"),
        *("job.paused", "job.resumed", "job.finished", "trial.voided"),
    ]
    assert told[2]["data"]["fault"] == {"reason": "server_error", "phase": "agent"}
    assert {"task": "one", "outcome": "failed", "attempts": 2}.items() <= told[4]["data"]["trial"].items()
    assert {"state": "cancelled", "trials": {"failed": 1, "cancelled": 1}}.items() <= told[7]["data"]["job"].items()


def test_only_the_chosen_kinds_are_sent(hooked, settings, tmp_path):
    settings.EVENTS = ["job.*", "Trial.Finished"]
    make_job(tmp_path)
    play(PASS)
    assert [event["type"] for event in events()] == ["job.started", "trial.finished", "job.finished"]


def test_an_event_that_cannot_be_written_leaves_the_verdict(hooked, tmp_path):
    job = make_job(tmp_path)
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE trials_delivery RENAME TO elsewhere")
    play(PASS)
    job.refresh_from_db()
    assert (job.state, job.trials.get().outcome) == ("finished", "passed")


def test_a_claim_lapses_if_its_worker_dies(hooked, monkeypatch):
    outbox.test_event("me")
    first = outbox.claim(hooked)
    assert outbox.claim(hooked) is None
    later = timezone.now() + timedelta(minutes=3)
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert outbox.claim(hooked) == first


def test_a_webhook_is_given_up_after_about_a_day(settings, receiver, monkeypatch):
    settings.WEBHOOK_URLS = [receiver.url]
    [webhook] = targets.configured()
    outbox.test_event("me")
    start = due = timezone.now()
    while due:
        monkeypatch.setattr(timezone, "now", lambda now=due: now)
        outbox.settle(outbox.claim(webhook), webhook, "It answered HTTP 500.")
        due = Delivery.objects.get().next_try_at
    assert timedelta(hours=20) < timezone.now() - start < timedelta(hours=28)
    assert Delivery.objects.get().state == "given up"


def test_the_page_hides_a_webhooks_path_and_sends_again(admin_client, settings, receiver):
    assert "EVALSITE_WEBHOOK_URLS" in admin_client.get("/events/").text
    settings.WEBHOOK_URLS = [receiver.url.replace("://", "://user:private-word@")]
    admin_client.post("/events/test/")
    Delivery.objects.update(next_try_at=None, failure="It answered HTTP 500.")
    text = admin_client.get("/events/").text
    assert "Given up" in text
    assert "private-" not in text + admin_client.get("/events/?export=csv").getvalue().decode()
    admin_client.post("/events/again/")
    assert Delivery.objects.get().state == "waiting"
