"""What holds for all the pages of jobs and trials."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from tests.factories import make_job
from tests.leaderboards.results import job_of
from trials.models import Job


def test_queries_do_not_grow_with_trials_or_jobs(user_client):
    def counts(job):
        found = {}
        trial = job.trials.order_by("pk")[1].get_absolute_url()
        for name, address in enumerate(["/", "/jobs/", job.get_absolute_url(), "/trials/", "/reruns/", trial]):
            user_client.get(address)
            with CaptureQueriesContext(connection) as queries:
                assert user_client.get(address).status_code == 200
            found[name] = len(queries)
        return found

    done = {"finished_at": "2026-01-01T00:00Z"}
    small = counts(job_of({"a": "PFE PSB", "b": "PPP FFF"}, **done))
    for _ in range(5):
        job = job_of(dict.fromkeys("abcdef", "PFE PSB " * 10), **done)
    assert counts(job) == small


@pytest.mark.parametrize("address", ["/", "/jobs/", "/jobs/1/", "/trials/", "/search/", "/attempts/1/log/", "/launch/"])
def test_pages_need_a_login(db, client, address):
    assert client.get(address).url.startswith("/login/")


def test_buttons_need_a_post_with_its_token_and_return_only_to_this_site(user_client, tmp_path):
    job = make_job(tmp_path)
    address = reverse("job-cancel", args=[job.pk])
    assert user_client.get(address).status_code == 405
    user_client.handler.enforce_csrf_checks = True
    assert user_client.post(address).status_code == 403
    assert Job.objects.get().state == "running"
    user_client.handler.enforce_csrf_checks = False
    assert user_client.post(address, {"next": "https://elsewhere.test/"}).url == "/"
