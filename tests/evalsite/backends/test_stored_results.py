"""Imports, regrades and deletions on PostgreSQL and S3."""

from urllib.parse import urlsplit

import pytest

from tests.factories import reward_if, write_task
from tests.trials.importing import files

pytestmark = pytest.mark.slow

DELETE = """
from trials.jobs import removal
from trials.models import Job
removal.delete_job(Job.find({!r}))
removal.remove_held()
"""
READ_EVIDENCE = """
from trials.storage import artifacts, logs
from trials.models import Attempt
attempt = Attempt.objects.get(trial__job__name="kept", trial__task__name="wash")
with artifacts.opened(attempt, "artifacts/note.txt") as note:
    print(note.read().decode(), b"".join(logs.stream(attempt.pk)).decode(), attempt.steps.last().data["message"])
"""


def stored_attempts(s3, host):
    """The ids of the attempts that have files in the bucket."""
    prefix = f"{urlsplit(host.env['EVALSITE_STORAGE']).path.strip('/')}/attempts/"
    objects = s3.client.list_objects_v2(Bucket=s3.BUCKET, Prefix=prefix).get("Contents", [])
    return {int(item["Key"].removeprefix(prefix).split("/")[1]) for item in objects}


def outcomes(host, job):
    return {row["task"]: row["outcome"] for row in host.export("trials", "--job", job)}


def test_an_import_is_read_on_another_machine_and_its_deletion_spares_the_rest(new_host, s3, tmp_path):
    evidence = {
        "artifacts/note.txt": "a note",
        "verifier/test-stdout.txt": "the tests spoke",
        "agent/trajectory.json": files.trajectory("nul\0 and done"),
    }
    for name in ("kept", "mistaken"):
        job = files.harbor_job(tmp_path / "jobs" / name)
        files.harbor_trial(job, f"wash__{name}", 1, agent=name, files=evidence)
        files.harbor_trial(job, f"dry__{name}", 0, agent=name, files=evidence)
    one, two = new_host("one"), new_host("two")
    one.run("import", tmp_path / "jobs")
    two.run("import", tmp_path / "jobs")
    assert len(two.attempts()) == 4
    assert stored_attempts(s3, two) == {attempt["id"] for attempt in two.attempts()}

    two.python(DELETE.format("mistaken"))
    assert stored_attempts(s3, one) == {attempt["id"] for attempt in one.attempts("kept")}
    assert len(one.query("SELECT id FROM trials_attempt")) == 2
    assert outcomes(one, "kept") == {"wash": "passed", "dry": "failed"}
    read = two.python(READ_EVIDENCE)
    assert all(text in read for text in ("a note", "the tests spoke", "and done"))


def test_a_job_is_regraded_on_another_machine_and_then_deleted(new_host, s3, engine, tmp_path):
    def write_tasks(test):
        write_task(tmp_path / "tasks", "shared", test=test)
        write_task(
            tmp_path / "tasks",
            "apart",
            test=test,
            toml="artifacts = ['/app/done']\nverifier.environment_mode = 'separate'",
        )

    one, two = new_host("one"), new_host("two")
    write_tasks(reward_if("[ -e /app/misspelt ]"))
    one.run("run", "-p", tmp_path / "tasks", "-a", "oracle", "--snapshots", "--job-name", "job")
    assert outcomes(two, "job") == {"shared": "failed", "apart": "failed"}

    write_tasks(reward_if("[ -e /app/done ]"))
    assert "2 verdicts changed" in two.run("regrade", "job").stdout
    assert outcomes(one, "job") == {"shared": "passed", "apart": "passed"}
    assert len(stored_attempts(s3, one)) == 2

    one.python(DELETE.format("job"))
    assert stored_attempts(s3, one) == set()
    assert one.query("SELECT id FROM trials_verifierresult UNION SELECT id FROM trials_snapshot") == []
