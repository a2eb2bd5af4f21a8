"""Users of each role, and results for them to look at. The API's tests use these too."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.test import Client

from evalsite.accounts import tokens, users
from evalsite.conf.roles import GRANTABLE
from tests.factories import FAIL, OUTAGE, PASS, make_job, make_worker, play
from trials.jobs import lifecycle
from trials.models import LogChunk

PASSWORD = "correct horse battery"
LOG = b"the agent's private output\n"


def user_in(role):
    """The user who is named after this role."""
    if not User.objects.filter(username=role).exists():
        users.add(role, GRANTABLE[role], PASSWORD)
    return User.objects.get(username=role)


def logged_in(role):
    client = Client()
    if role != "stranger":
        client.force_login(user_in(role))
    return client


def token_for(role, name="ci"):
    return tokens.create(user_in(role), name, GRANTABLE[role])


def with_token(role, name="ci"):
    return Client(headers={} if role == "stranger" else {"Authorization": f"Bearer {token_for(role, name)}"})


@pytest.fixture
def results(db, tmp_path):
    """A finished job with a pass, a failure and an error, and a second job with a trial running and one pending."""
    job = make_job(tmp_path, tasks=("one", "three", "two"), retries=0, name="done")
    worker = make_worker(images={"count": 2, "size_mb": 9, "old_count": 1, "old_size_mb": 4})
    passed, failed, error = play(PASS, FAIL, OUTAGE, worker=worker)
    LogChunk.objects.create(attempt=passed, offset=0, data=LOG)
    open_job = make_job(tmp_path, tasks=("one", "two"), entries=("nop",), name="open")
    running = lifecycle.claim(worker)
    job.refresh_from_db()
    return SimpleNamespace(
        job=job,
        dataset=job.versions.get().dataset,
        passed=passed,
        failed=failed,
        error=error,
        open_job=open_job,
        running=running,
    )
