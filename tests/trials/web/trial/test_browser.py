"""What only a browser can show, on the real server. The tests write the logs, so no engine is needed."""

import re
from contextlib import closing

import psutil
import pytest
from playwright.sync_api import expect

from tests.trials.web.attempts import MARKUP

SEED = """
from pathlib import Path
from tests.factories import *
from tests.trials.web.attempts import *

job, worker = make_job(Path({folder!r}), tasks="abcd"), make_worker()
first, second, third, fourth = (lifecycle.claim(worker) for _ in range(4))
write(second, *(b"".join(b"line %d of %d\\n" % (n, part) for n in range(60_000)) for part in range(8)))
end(second)
events = [0.1, "o", "$ make\\r\\n"], [5, "o", "\\x1b[31m" + MARKUP], [60, "o", "\\x1b[H\\x1b[2Jdone"]
end(third, FAIL, {{"agent/recording.cast": cast(*events, width=80)}})
"""
LIVE, HUGE, RECORDED, IDLE = 1, 2, 3, 4


@pytest.fixture(scope="module")
def served(new_site, tmp_path_factory):
    with closing(new_site()) as site:
        site.python(SEED.format(folder=str(tmp_path_factory.mktemp("tasks"))))
        yield site.serve("--concurrency", "0")


def visit(page, site, attempt, query=""):
    [row] = site.query("SELECT trial_id FROM trials_attempt WHERE id = ?", attempt)
    page.goto(site.link.replace("/?", f"/trials/{row['trial_id']}/?{query}&"))


def print_(site, data):
    size = len(site.log(LIVE))
    with site.write_lock() as database:
        database.execute(
            'INSERT INTO trials_logchunk (attempt_id, "offset", data) VALUES (?, ?, ?)', (LIVE, size, data)
        )


def test_the_terminal_draws_text_and_colours_and_outlives_the_server(page, served):
    visit(page, served, LIVE)
    terminal, lost = page.locator("log-terminal"), page.locator("#connection-lost")
    print_(served, MARKUP.encode() + b"\n10%\r100%\ncaf\xc3")
    expect(terminal).to_contain_text("caf")
    print_(served, b"\xa9 \x1b[3")
    expect(terminal).to_contain_text("café")
    print_(served, b"1mred\x1b[0m \xff\n")
    expect(terminal.get_by_text("red", exact=True)).to_have_css("color", "rgb(255, 123, 114)")

    [web] = served.children("evalsite.web")
    supervisor = psutil.Process(served.server.pid)
    supervisor.suspend()  # or it would start a new one at once
    try:
        web.kill()
        expect(lost).to_be_visible()
        print_(served, b"while away\n")
    finally:
        supervisor.resume()
    expect(terminal).to_contain_text("while away")
    expect(lost).to_be_hidden()
    assert terminal.text_content() == f"{MARKUP}\n100%\ncafé red �\nwhile away\n"
    page.problems[:] = [
        problem for problem in page.problems if "net::ERR_" not in problem and "WebSocket" not in problem
    ]


def test_a_huge_log_opens_at_its_end_and_search_leads_into_its_middle(page, served):
    visit(page, served, HUGE)
    terminal = page.locator("log-terminal")
    expect(page.locator("#log-status")).to_have_text(re.compile("Complete, 7.2 MB"))
    assert terminal.text_content().endswith("line 59999 of 7\n")
    assert len(terminal.text_content()) < 300_000
    page.get_by_role("button", name="Show the start").click()
    expect(terminal.locator("pre").first).to_contain_text("line 0 of 0")

    page.keyboard.press("/")
    page.keyboard.type("LINE 31337 of 4\n")
    page.locator("tbody").get_by_role("link", name="Log").click()
    expect(terminal.locator(".pointed")).to_have_text("line 31337 of 4")
    expect(terminal.locator(".pointed")).to_be_in_viewport()


def test_n_opens_the_next_failure_whose_recording_plays_and_scrubs(page, served):
    page.goto(served.link.replace("/?", "/jobs/1/?"))
    page.keyboard.press("n")
    page.get_by_role("link", name="Recording").click()
    screen, position = page.locator(".cast-screen"), page.get_by_role("slider")
    expect(screen).to_have_text("done")
    position.fill("6")
    expect(screen).to_have_text(f"$ make{MARKUP}")
    position.fill("1")
    expect(screen).to_have_text("$ make")
    page.get_by_label("Speed").select_option("4")
    page.get_by_role("button", name="Play").click()
    expect(screen).to_have_text("done")
    expect(page.locator("[data-clock]")).to_have_text("1:00 / 1:00")


def test_the_trajectory_grows_and_keeps_what_is_open_or_half_typed(page, served):
    def add_step(number, message):
        with served.write_lock() as database:
            insert = "INSERT INTO trials_step (attempt_id, number, data) VALUES (?, ?, json_object('message', ?))"
            database.execute(insert, (IDLE, number, message))

    visit(page, served, IDLE, "tab=trajectory")
    add_step(1, "long\n" * 30)
    page.get_by_text("18 more lines").click()
    page.get_by_label("Search this trial").fill("half ty")
    add_step(2, "The second step")
    expect(page.get_by_text("The second step")).to_be_visible()
    expect(page.locator("#step-1 details")).to_have_attribute("open", "")
    expect(page.get_by_label("Search this trial")).to_be_focused()
    expect(page.get_by_label("Search this trial")).to_have_value("half ty")
