"""A data folder on a small file system of its own, which the test fills up."""

import subprocess
from contextlib import closing, suppress

import pytest
import requests

from tests.conftest import missing
from tests.harness import Site, wait_for
from tests.task_folders import write_task

pytestmark = pytest.mark.slow
SENTENCE = "disk is full"


@pytest.fixture
def cramped(tmp_path):
    (home := tmp_path / "home").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", home], capture_output=True).returncode:
        missing("Mounting a small file system takes root's rights.")
    try:
        with closing(Site(home, {"EVALSITE_MIN_FREE_DISK_MB": "0"})) as site:
            yield site
            (home / "filler").unlink(missing_ok=True)
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


def test_a_job_stops_with_a_sentence_and_exit_3_and_resumes_once_there_is_room(cramped, engine, tmp_path):
    write_task(tmp_path / "tasks", "chatty", "for i in $(seq 30); do seq 2000; sleep 0.1; done; touch /app/done")
    run = cramped.start("run", "-p", tmp_path / "tasks", "-a", "oracle", "-k", 2, "-n", 1, "--job-name", "job")
    wait_for(lambda: cramped.query("SELECT 1 FROM trials_logchunk WHERE length(data) > 5000"))
    fill(cramped.home)
    code, output = run.wait(90), run.output.read_text()
    assert (code, SENTENCE in output, "Traceback" in output) == (3, True, False), output

    (cramped.home / "filler").unlink()
    cramped.run("resume", "job", "--min-score", 1, env={"EVALSITE_LOST_AFTER_SEC": "2"})


def test_the_server_and_the_commands_say_that_the_disk_is_full(cramped, tmp_path):
    token = cramped.run("token", "add", "ci").stdout.strip()
    link = cramped.serve("--concurrency", 0).link
    fill(cramped.home)
    launch = {"datasets": ["starter"], "entries": [{"agent": "nop"}]}
    answer = requests.post(f"{cramped.url}/api/v1/jobs", json=launch, headers={"Authorization": f"Bearer {token}"})
    assert (answer.status_code, SENTENCE in answer.json()["detail"]) == (507, True)
    page = requests.get(link)
    assert (page.status_code, SENTENCE in page.text) == (507, True)
    assert SENTENCE in cramped.run("dataset", "add", write_task(tmp_path / "tasks", "one"), expect=3).stderr
    assert "Traceback" not in cramped.server.output.read_text()
