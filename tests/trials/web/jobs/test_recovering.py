"""A job that meets a refused key, a broken task, a restart and a cancel, on the real server, worker and engine."""

import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.factories import write_task
from tests.harness import wait_for
from tests.model_server import ModelServer, Status, runs

SOLVES = "touch /app/done"
FINISH_MS = 240_000


@pytest.mark.slow
def test_the_page_leads_from_each_fault_to_a_verdict(page, new_site, engine, tmp_path):
    folder = tmp_path / "set"
    write_task(folder, "a-broken", dockerfile="RUN false")
    for name in ("b", "c", "d"):
        write_task(folder, name)
    with (
        closing(ModelServer()) as models,
        closing(new_site(OPENAI_API_KEY="sk-made-up-for-this-test", OPENAI_BASE_URL=models.url)) as site,
    ):

        def outcomes():
            return [row["outcome"] for row in site.query("SELECT outcome FROM trials_trial ORDER BY id")]

        def resume():
            page.locator("#resume summary").click()
            page.get_by_role("button", name="Resume the job").click()

        models.models = {"m": lambda request: Status(401, "no such key")}
        site.run("run", "-p", folder, "-a", "shell", "-m", "openai/m", "-n", "1", "--job-name", "job", expect=3)
        assert outcomes() == ["error", "error", "pending", "pending"]

        models.models = {"m": lambda request: runs(SOLVES if "for b." in str(request) else "sleep 600")(request)}
        page.goto(site.serve().link)
        page.goto(f"{site.url}/jobs/1/")
        resume()
        wait_for(lambda: any(attempt["task"] == "c" and attempt["model_calls"] for attempt in site.attempts()))
        page.goto("about:blank")
        site.server.send_signal(signal.SIGINT)
        site.server.wait(90)
        assert outcomes() == ["error", "passed", "pending", "pending"]
        assert "because the agent had started: 1." in site.run("cancel", "job").stdout

        write_task(folder, "a-broken")
        site.run("dataset", "sync", "set")
        models.models = {"m": runs(SOLVES)}
        restarted = site.start("serve", "--port", site.url.rpartition(":")[2])
        wait_for(lambda: site.url in restarted.output.read_text())
        page.goto(f"{site.url}/jobs/1/")
        page.get_by_role("button", name="Re-run it").click()
        expect(page.get_by_text("a-broken runs with its changed files, from set v2.")).to_be_visible()
        expect(page.locator("#job-state")).to_have_text("Cancelled", timeout=FINISH_MS)
        assert outcomes() == ["passed", "passed", "cancelled", "cancelled"]
        expect(page.locator("#unjudged-cancels")).to_contain_text("1 trial was cancelled after the agent had started")

        resume()
        expect(page.locator("#job-state")).to_have_text("Finished", timeout=FINISH_MS)
        assert outcomes() == ["passed"] * 4
        page.goto("about:blank")
