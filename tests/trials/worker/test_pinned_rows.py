"""A Python agent, its prompt and its variables, beside a worker that keeps running."""

import pytest

from tests.factories import write_task
from tests.harness import wait_for

pytestmark = pytest.mark.slow

AGENT = """
from pathlib import Path
from evalsite.agents import Agent


class Mine(Agent):
    version = "{version}"

    def __init__(self, prompt):
        self.prompt = prompt

    def run(self, task):
        task.shell(f"echo ran {version} {{Path(self.prompt).read_text()}} $MODE")
        if Path("edit").exists():
            Path("edit").rename(self.prompt)
"""


def test_no_row_mixes_two_set_ups(site, engine, tmp_path, monkeypatch):
    task, code = write_task(tmp_path, "task"), tmp_path / "code"
    code.mkdir()
    monkeypatch.chdir(code)
    (code / "prompt.txt").write_text("first")
    (code / "mine.py").write_text(AGENT.format(version="1"))
    site.env["EVALSITE_ALLOWED_ENV"] = "MODE"
    site.start("worker", env={"EVALSITE_AGENT_FOLDERS": str(code), "MODE": "workers"})
    wait_for(lambda: site.query("SELECT 1 FROM trials_worker"))

    def on_the_worker(name, repeats=1):
        entry = {"agent": "mine:Mine", "options": {"prompt": "prompt.txt"}}
        site.launch(task, entry, name=name, repeats=repeats, concurrency=1, variables={"MODE": "${MODE}"})
        wait_for(lambda: site.query("SELECT 1 FROM trials_job WHERE name = ? AND finished_at IS NOT NULL", name))

    def said(job, text):
        return [(attempt["reason"], text.encode() in site.log(attempt["id"])) for attempt in site.attempts(job)]

    (code / "edit").write_text("second")
    on_the_worker("edited-meanwhile", repeats=2)
    assert said("edited-meanwhile", "ran 1 first workers") == [("agent_setup_failed", True), ("", True), ("", True)]

    (code / "mine.py").write_text(AGENT.format(version="2"))
    on_the_worker("new-code")
    assert said("new-code", "ran 2 second workers") == [("", True)]

    run = ["run", "-p", task, "-a", "command", "--ak", "run=echo ran $MODE", "--ae", "MODE=${MODE}", "-x", "typo"]
    done = site.run(*run, "--job-name", "own", env={"MODE": "shells"})
    assert "this shell's value of MODE" in done.stderr
    assert "No task matches 'typo'" in done.stderr
    assert said("own", "ran shells") == [("", True)]
    assert "this shell's" not in site.run(*run, "--job-name", "same", env={"MODE": "workers"}).stderr
    assert sorted(row["trials"] for row in site.export("leaderboard")) == ["1", "1", "1", "2"]
