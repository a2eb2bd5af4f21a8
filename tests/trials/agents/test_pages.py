"""The Models and Agents pages and the launch form, in a browser, on a real server with its worker."""

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page  # noqa: F401
from tests.factories import write_task
from tests.model_server import Status, runs, say

KEY = "made-up-0123456789abcdef"


@pytest.fixture(scope="module")
def served(agent_site):
    return agent_site.serve(env={"GATEWAY_API_KEY": KEY})


@pytest.fixture
def tab(served, page):  # noqa: F811
    page.goto(served.link)
    return page


def fill(tab, **fields):
    for name, value in fields.items():
        tab.locator(f"main [name={name}]").fill(value)


@pytest.mark.slow
def test_from_an_endpoint_to_a_job_with_a_cost_and_an_estimate(tab, served, models, tmp_path):
    models.models = {
        "small": lambda request: runs("touch done")(request) if "tools" in request else say("OK"),
        "echoes": lambda request: Status(401, f"bad {request['authorization']}"),
    }
    tab.get_by_role("link", name="Models", exact=True).click()
    tab.get_by_role("link", name="Add an endpoint").click()
    fill(tab, name="gateway", base_url=models.url, key_variable="GATEWAY_API_KEY", max_concurrent="1")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("#provider-gateway")).to_contain_text("1 of 1")
    expect(tab.locator("#provider-groq")).to_contain_text("None")

    for model, words in (
        ("groq/m", "No worker has GROQ_API_KEY"),
        ("gateway/small", "Its price is not known"),
        ("gateway/echoes", "HTTP 401"),
    ):
        fill(tab, model=model)
        tab.get_by_role("button", name="Test connection").click()
        expect(tab.locator("body")).to_contain_text(words, timeout=120_000)
    assert {request["authorization"] for request in models.requests} == {f"Bearer {KEY}"}
    assert KEY not in tab.content()

    tab.get_by_role("link", name="Add a price").click()
    fill(tab, model="gateway/small", input_usd="100", output_usd="1000")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("#prices")).to_contain_text("gateway/small")

    tab.get_by_role("link", name="Add an endpoint").click()
    fill(tab, name="Gateway", base_url="http://elsewhere/v1")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("#taken")).to_contain_text(models.url)
    tab.get_by_role("link", name="Models", exact=True).first.click()
    questions = []
    tab.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    for row in ("#provider-gateway", "#prices"):
        tab.locator(row).get_by_role("button", name="Remove").click()
    assert questions == ["Remove the endpoint gateway?", "Remove the price of gateway/small?"]

    served.python(f"from trials.datasets import versions; versions.add({str(write_task(tmp_path, 'task'))!r})")
    tab.goto(f"{served.url}/launch/")
    tab.locator("[name$=-model]").fill("gateway/small")
    expect(tab.locator("#estimate")).to_contain_text("Cost unknown")
    tab.get_by_role("button", name="Launch", exact=True).click()
    expect(tab.locator("main")).to_contain_text("Finished", timeout=120_000)

    tab.goto(f"{served.url}/launch/?like=1")
    fill(tab, repeats="10")
    expect(tab.locator("#estimate")).to_contain_text("About $4.00")


def test_the_launch_form_has_each_agents_options(tab, served):
    tab.goto(f"{served.url}/launch/?dataset=starter")
    tab.get_by_label("Agent", exact=True).select_option("terminus-2")
    expect(tab.get_by_label("parser_name")).to_be_attached()
    tab.locator("[name$=-model]").fill("ollama/m")
    tab.get_by_text("Options", exact=True).click()
    tab.get_by_label("Other options").fill('llm_kwargs={"api_key": "plain"}')
    expect(tab.locator("#plan")).to_contain_text("llm_kwargs holds a key")


@pytest.mark.slow
def test_an_agent_is_saved_with_its_files_which_a_new_version_keeps(tab, served, tmp_path):
    (tmp_path / "solve.sh").write_text("touch done")
    tab.get_by_role("link", name="Agents", exact=True).click()
    tab.get_by_role("link", name="Save an agent").click()
    fill(tab, name="codex", run="echo '<b>' && $EVALSITE_AGENT_DIR/solve.sh")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("body")).to_contain_text("named codex already")

    fill(tab, name="mine")
    tab.get_by_label("Files").set_input_files(tmp_path / "solve.sh")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("#saved")).to_contain_text("echo '<b>'")
    tab.get_by_role("link", name="New version").click()
    fill(tab, setup="true")
    tab.get_by_role("button", name="Save").click()
    expect(tab.locator("body")).to_contain_text("Saved mine 2")

    assert served.query("SELECT version, file_count FROM trials_savedagent ORDER BY id") == [
        {"version": "1", "file_count": 1},
        {"version": "2", "file_count": 1},
    ]
    tab.goto(f"{served.url}/launch/")
    tab.get_by_label("Agent", exact=True).select_option("mine")
    expect(tab.get_by_label("version").locator("option")).to_have_text(["2", "1"])
