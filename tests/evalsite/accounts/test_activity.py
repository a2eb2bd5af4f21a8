import csv
import io

import pytest
from django.core.management import call_command

from evalsite.management.base import system_user
from tests.evalsite.accounts.people import logged_in, with_token
from trials.models import Activity, Job

JSON = "application/json"


def logged():
    return list(Activity.objects.order_by("pk").values_list("by", "via", "action"))


def through_the_browser(results):
    client = logged_in("operator")
    client.post("/launch/starter/")
    client.post(f"/trials/{results.failed.trial_id}/void/", {"why": "the disk was full"})
    client.post(f"/trials/{results.error.trial_id}/rerun/")
    for _ in range(2):
        client.post(f"/jobs/{results.job.pk}/cancel/")
    client.post(f"/jobs/{results.job.pk}/delete/")
    return "browser"


def through_the_api(results):
    client = with_token("operator")
    client.post("/api/v1/jobs", {"datasets": ["starter"], "entries": [{"agent": "nop"}]}, JSON)
    client.post(f"/api/v1/trials/{results.failed.trial_id}/void", {"why": "the disk was full"}, JSON)
    client.post(f"/api/v1/trials/{results.error.trial_id}/rerun")
    for _ in range(2):
        client.post(f"/api/v1/jobs/{results.job.pk}/cancel")
    client.delete(f"/api/v1/jobs/{results.job.pk}")
    return "API token ci"


@pytest.mark.parametrize("act", [through_the_browser, through_the_api])
def test_each_change_is_logged_once_and_outlives_its_job(results, act, monkeypatch):
    monkeypatch.setattr("trials.operations.in_background", lambda work: work())
    assert logged() == []  # what workers do is no one's doing
    via = act(results)
    actions = ["added", "launched", "voided", "re-ran", "cancelled", "deleted"]
    assert logged() == [("operator", via, action) for action in actions]
    assert not Job.objects.filter(name="done").exists()

    viewer = logged_in("viewer")
    [row] = csv.DictReader(io.StringIO(b"".join(viewer.get("/activity/?q=DISK&export=csv")).decode("utf-8-sig")))
    assert row["subject"] == f"trial {results.failed.trial_id} (three #1, oracle) of job done"
    assert row["detail"] == "It had failed. the disk was full"
    page = viewer.get("/activity/?action=deleted&by=operator").text
    assert ("job done" in page, "1 row" in page) == (True, True)


def test_a_command_is_logged_under_the_systems_user(results):
    pending = results.open_job.trials.get(outcome="pending")
    call_command("cancel", "open", "--trial", pending.pk, stdout=io.StringIO())
    assert logged() == [(system_user(), "command line", "cancelled")]
    assert Activity.objects.get().address == pending.get_absolute_url()


def test_what_is_refused_is_not_logged(results):
    logged_in("viewer").post(f"/jobs/{results.open_job.pk}/cancel/")
    logged_in("operator").post(f"/jobs/{results.open_job.pk}/delete/")
    assert logged() == []
    assert Job.objects.get(name="open").state == "running"
