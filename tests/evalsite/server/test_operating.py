"""Settings, storage, metrics, logs and retention."""

import io
import logging
import random
import zipfile
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage, storages
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from evalsite.accounts import login_links, users
from evalsite.conf import services
from tests.factories import FAIL, OUTAGE, PASS, make_job, make_worker, play
from trials.core.bundles import Bundle
from trials.jobs import lifecycle
from trials.models import Attempt, LogChunk, Worker
from trials.storage import artifacts, logs
from trials.worker.background import cleanup


@pytest.mark.parametrize("address", ["gs://bucket", "s3://", "s3://bucket?endpoint=x", "s3://key:a/b@bucket?x=1"])
def test_a_storage_address_that_would_be_misread_is_refused(address):
    with pytest.raises(ImproperlyConfigured, match="EVALSITE_STORAGE"):
        services.storage(address, Path("/home"))


def test_bad_settings_and_an_absent_database_are_one_line_each(site):
    for url, cause in [("mysql://db/x", "must start with"), (f"postgres:///x?host={site.home}", "does not answer")]:
        stderr = site.run("export", "tasks", env={"DATABASE_URL": url}, expect=2).stderr
        assert cause in stderr
        assert "Traceback" not in stderr


def test_s3_reads_only_the_part_that_is_asked_for(s3):
    storage = storages.create_storage(services.storage(s3.new_address(), Path()))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as bundle:
        bundle.writestr("big", big := random.Random(1).randbytes(9 << 20))
        bundle.writestr("small", b"wanted")
    storage.save("a/files.zip", ContentFile(b"old"))
    storage.save("a/files.zip", ContentFile(packed.getvalue()))

    received = []
    events = storage.connection.meta.client.meta.events
    events.register("after-call.s3.GetObject", lambda parsed, **_: received.append(parsed["ContentLength"]))
    with storage.open("a/files.zip") as stored:
        assert zipfile.ZipFile(stored).read("small") == b"wanted"
        assert 0 < sum(received) < 2 << 20
        assert zipfile.ZipFile(stored).read("big") == big
    with pytest.raises(FileNotFoundError):
        storage.open("a/none")


def with_evidence(attempt):
    bundle = Bundle(1000)
    bundle.add("note.txt", 4, io.BytesIO(b"note"))
    artifacts.store(attempt, bundle)
    attempt.save()
    LogChunk.objects.create(attempt=attempt, offset=0, data=b"the log")
    logs.archive(attempt)
    return attempt


def test_storage_that_is_away_loses_no_log_and_says_what_it_lost(db, tmp_path, settings):
    make_job(tmp_path)
    (tmp_path / "file").touch()
    working = settings.STORAGES
    settings.STORAGES = working | {"default": services.storage(str(tmp_path / "file"), Path())}
    attempt = with_evidence(*play(PASS))
    assert attempt.files[0]["skipped"].startswith("could not be stored")
    assert logs.read(attempt.pk, 0) == b"the log"

    settings.STORAGES = working
    Attempt.objects.update(finished_at=timezone.now() - timedelta(hours=1))
    cleanup.go_round()
    assert not LogChunk.objects.exists()
    assert logs.read(attempt.pk, 0) == b"the log"


def test_retention_removes_old_logs_and_files_only_when_it_is_set(db, tmp_path, settings):
    make_job(tmp_path, repeats=3)
    old, imported, new = map(with_evidence, play(PASS, PASS, PASS))
    Attempt.objects.exclude(pk=new.pk).update(finished_at=timezone.now() - timedelta(days=31))
    Attempt.objects.filter(pk=imported.pk).update(import_key="x")
    cleanup.go_round()
    assert logs.read(old.pk, 0) == b"the log"

    settings.KEEP_LOGS_DAYS = 30
    cleanup.go_round()
    old.refresh_from_db()
    assert b"removed after 30 days" in logs.read(old.pk, 0)
    assert "removed after 30 days" in old.files[0]["skipped"]
    assert (old.outcome, old.verifier_results.count()) == ("passed", 1)
    assert [default_storage.exists(artifacts.storage_name(each)) for each in (old, imported, new)] == [
        False,
        True,
        True,
    ]
    assert logs.read(imported.pk, 0) == logs.read(new.pk, 0) == b"the log"


def test_metrics_count_trials_errors_and_workers(admin_client, tmp_path):
    make_job(tmp_path, repeats=5, retries=0)
    worker = make_worker(host='a"b\n', free_disk_mb=2)
    play(PASS, FAIL, OUTAGE, worker=worker)
    lifecycle.claim(worker)
    Worker.objects.create(host="gone", pid=2, slots=1, stopped_at=timezone.now())
    families = text_string_to_metric_families(admin_client.get("/metrics").text)
    found = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    expected = {("evalsite_trials", outcome): 1 for outcome in ("passed", "failed", "error", "running", "pending")} | {
        ("evalsite_trials", "cancelled"): 0,
        ("evalsite_errors", "server_error"): 1,
        ("evalsite_jobs", "running"): 1,
        ("evalsite_workers",): 1,
        ("evalsite_worker_running", 'a"b\n:1'): 1,
        ("evalsite_worker_free_disk_bytes", 'a"b\n:1'): 2 << 20,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_the_request_log_names_routes_and_users_and_no_secret(db, client, caplog, tmp_path):
    job, token = make_job(tmp_path), login_links.new_token(users.owner())
    with caplog.at_level(logging.INFO, "evalsite.requests"):
        assert client.get("/healthz").text == "ok\n"
        client.get(f"/?token={token}")
        client.get(job.get_absolute_url())
    assert token not in caplog.text
    assert "healthz" not in caplog.text
    assert caplog.messages[-1].startswith(f"GET job/{job.pk} 200 ")
    assert caplog.messages[-1].endswith(" ms owner")


def test_the_doctors_page_names_what_stops_trials(admin_client):
    make_worker(blocked_because="The disk is nearly full", variables=["OPENAI_API_KEY"])
    findings = admin_client.get("/doctor/").context["findings"]
    assert [text for mark, text in findings if mark == "PROBLEM"] == [
        "The worker test:1 takes no trials. The disk is nearly full"
    ]
    assert ("ok", "Set for models: OPENAI_API_KEY") in findings
