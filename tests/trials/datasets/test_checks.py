import pytest

from tests.factories import FAIL, OUTAGE, PASS, play, write_task
from trials.core.errors import InputError
from trials.datasets import versions
from trials.jobs.launch import dataset_checks


def test_a_new_task_is_sound_and_each_broken_one_is_named(site, engine, tmp_path):
    site.run("task", "new", tmp_path / "set/fresh")
    assert "not an empty folder" in site.run("task", "new", tmp_path / "set/fresh", expect=2).stderr
    write_task(tmp_path / "set", "unsolved", solve="true")
    write_task(tmp_path / "set", "free", test="echo 1 > /logs/verifier/reward.txt")
    write_task(tmp_path / "set", "silent", test="true")
    write_task(tmp_path / "set", "unreadable", toml="[oops")
    write_task(tmp_path / "set", "open", files={"solution/solve.sh": None})

    *findings, total = site.run("dataset", "check", tmp_path / "set", expect=1).stdout.splitlines()

    assert total == "set v1: 4 broken, 1 unchecked, 1 sound."
    for start, line in zip(
        [
            "Broken: unreadable: task.toml is not valid TOML",
            "Broken: free: Its tests pass when nothing is done.",
            "Broken: silent: The tests gave no reward",
            "Broken: unsolved: Its own solution fails.",
            "Unchecked: open: Doing nothing fails, but it has no solution",
        ],
        findings,
        strict=True,
    ):
        assert line.startswith(start)
    outcomes = {attempt["agent"]: attempt["outcome"] for attempt in site.attempts() if attempt["task"] == "fresh"}
    assert outcomes == {"oracle": "passed", "nop": "failed"}


@pytest.mark.django_db
def test_a_fault_that_is_not_the_tasks_leaves_it_unchecked(tmp_path):
    for name in ("a", "b", "c"):
        write_task(tmp_path, name)
    version = versions.add(str(tmp_path)).version
    job = dataset_checks.start(dataset_checks.plan(version), "me")
    with pytest.raises(InputError, match="being checked already"):
        dataset_checks.start(dataset_checks.plan(version), "me")
    type(job).objects.update(retries=0)
    play(PASS, FAIL, OUTAGE, FAIL)
    version.refresh_from_db()
    assert [(finding.task, finding.state) for finding in dataset_checks.findings(version)] == [
        ("b", "unchecked"),
        ("c", "waiting"),
        ("a", "sound"),
    ]
    assert version.check_job.hidden
