"""Files that are damaged, odd, or hold keys."""

import gzip
import json
import os
import shutil
import zipfile

import pytest

from tests.trials.importing.files import harbor_job, harbor_trial, raised, tb_row, tb_run, trajectory, write
from tests.trials.importing.results import everything
from trials.core.errors import InputError
from trials.models import Attempt, Entry, Trial
from trials.storage import logs


def stored_bytes(storage):
    found = [gzip.decompress(path.read_bytes()) for path in storage.rglob("log.gz")]
    for path in storage.rglob("files.zip"):
        with zipfile.ZipFile(path) as bundle:
            found += map(bundle.read, bundle.namelist())
    return b"\n".join(found)


def test_keys_are_masked_everywhere(load, tmp_path, storage):
    keys = ["job-level-made-up", "trial-level-made-up", "header-made-up", "listed-made-up", "sk-" + "madeup" * 4]
    leak = " ".join(keys)
    job = harbor_job(tmp_path / "nightly", agents=[{"env": {"ACME_API_KEY": keys[0]}}])
    agent = {
        "kwargs": {"accessToken": keys[1], "max_tokens": "100000", "headers": {"Authorization": f"Bearer {keys[2]}"}},
        "env": {"OTHER_KEY": "${OTHER_KEY}"},
        "args": [f"ACME_SECRET={keys[3]}"],
        "model_api_key_name": "ACME_API_KEY",
    }
    files = {
        "agent/log.txt": leak,
        "agent/trajectory.json": trajectory(leak),
        "verifier/test-stdout.txt": leak,
        "verifier/ctrf.json": {"results": {"tests": [{"name": "t", "status": "failed", "message": f"\n{keys[4]}"}]}},
        f"artifacts/{keys[0]}.txt": leak,
    }
    harbor_trial(job, "sort__a", 0, config={"agent": agent}, files=files, exception_info=raised("OSError", leak))
    report = load(job)

    kept = f"{everything()} {report} {stored_bytes(storage)}"
    assert [key for key in keys if key in kept] == []
    assert report.masked_keys == 4
    config = Attempt.objects.get().config["agent"]
    assert (config["env"], config["model_api_key_name"]) == ({"OTHER_KEY": "${OTHER_KEY}"}, "ACME_API_KEY")
    assert Entry.objects.get().options == {"max_tokens": "100000", "headers": {}}


def test_links_are_not_followed(load, tmp_path, storage):
    outside = harbor_trial(tmp_path / "outside", "other__a", files={"verifier/test-stdout.txt": "PRIVATE"})
    job = harbor_job(tmp_path / "nightly")
    trial = harbor_trial(job, "sort__a", files={"agent/log.txt": "hi"})
    (job / "other__a").symlink_to(outside)
    (trial / "verifier").symlink_to(outside / "verifier")
    (trial / "agent" / "link.txt").symlink_to(outside / "verifier" / "test-stdout.txt")
    os.mkfifo(trial / "agent" / "pipe.txt")
    step = {"step_name": "../../../outside/other__a", "verifier_result": {"rewards": {"reward": 1}}}
    (harbor_trial(job, "steps__a", step_results=[step]) / "steps").mkdir()
    report = load(job)

    assert report.new_trials == 2
    assert report.left_out.shown == ["nightly/other__a: links are not followed"]
    assert "PRIVATE" not in f"{everything()} {stored_bytes(storage)}"
    files = Attempt.objects.get(trial__task__name="sort").files
    assert [file["path"] for file in files if file["skipped"]] == ["agent/link.txt", "agent/pipe.txt"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"task_name": "x", ', "not valid JSON"),
        ("", "it is empty"),
        ("[" * 100_000, "nested too deeply"),
        ('{"task_name": "x", "config": {"agent": {"kwargs": {"a": ' + "[" * 900 + "]" * 900 + "}}}}", "limit is 64"),
        ('{"task_name": "caf\xe9"}'.encode("latin-1"), "not UTF-8"),
        ([], "no JSON object"),
        ({"TASK_NAME": "x"}, "task_name: Field required"),
        ({"task_name": "x", "finished_at": "yesterday"}, "finished_at"),
        ({"task_name": "x", "agent_result": {"n_input_tokens": 10**30}}, "agent_result.n_input_tokens"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_is_named_and_the_rest_load(load, tmp_path, content, cause):
    job = tmp_path / "nightly"
    harbor_trial(job, "sort__a")
    write(job / "bad__a" / "result.json", content)
    report = load(job)
    [line] = report.not_read.shown
    assert line.startswith("nightly/bad__a/result.json: ")
    assert (cause in line, report.new_trials) == (True, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(load, tmp_path, encoding):
    text = json.dumps({"results": [tb_row("café")]}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    load(write(tmp_path / "results.json", text.encode(encoding)))
    assert Trial.objects.get().task.name == "café"


def test_values_that_no_database_takes(load, tmp_path):
    odd = trajectory("nul \0 and half a pair \ud800") | {"extra": {"loss": float("nan")}}
    load(harbor_trial(tmp_path, "sort__a", files={"agent/trajectory.json": odd}))
    attempt = Attempt.objects.get()
    assert attempt.trajectory["extra"] == {"loss": "nan"}
    assert attempt.steps.last().data["message"] == "nul \ufffd and half a pair ?"


def test_a_damaged_trajectory_costs_no_verdict(load, tmp_path):
    report = load(harbor_trial(tmp_path, "sort__a", files={"agent/trajectory.json": '{"steps": ['}))
    assert Trial.objects.get().outcome == "passed"
    assert "trajectory.json: it is not valid JSON" in report.left_out.shown[0]


def test_limits_on_logs_and_files(load, tmp_path, settings):
    settings.LOG_LIMIT_MB = settings.ARTIFACT_LIMIT_MB = 1
    files = {"agent/log.txt": "first\n" + "more\n" * 400_000 + "last\n", "verifier/test-stdout.txt": "1 passed\n"}
    load(harbor_trial(tmp_path, "sort__a", files=files))
    attempt = Attempt.objects.get()
    log = b"".join(logs.stream(attempt.pk))
    assert (log[:6], log[-14:], b"bytes are left out" in log) == (b"first\n", b"last\n1 passed\n", True)
    assert len(log) < (1 << 20) + 100
    assert [bool(file["skipped"]) for file in attempt.files] == [True, False]


def test_nothing_to_import(load, tmp_path):
    with pytest.raises(InputError, match="no file or folder missing"):
        load(tmp_path / "missing")
    with pytest.raises(InputError, match=r"package\.json: it holds no results"):
        load(write(tmp_path / "package.json", {"name": "x"}))


def test_a_damaged_archive_does_not_stop_the_others(load, tmp_path):
    good = tmp_path / shutil.make_archive(tmp_path / "good", "zip", tb_run(tmp_path / "run", [tb_row("sort")]))
    report = load(write(tmp_path / "cut.zip", good.read_bytes()[:100]), good)
    assert report.not_read.shown == ["cut.zip is neither a zip nor a tar archive."]
    assert [job.name for job in report.jobs] == ["good"]
