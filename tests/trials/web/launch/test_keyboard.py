from django.urls import reverse
from playwright.sync_api import expect

from trials.models import Entry, Job


def test_enter_takes_the_suggestion_and_never_launches(visitor):
    Entry.of("shell", "openai/gpt-4o")
    visitor.visit(reverse("launch"))
    model = visitor.get_by_label("Model", exact=True)
    model.fill("openai/other, gpt-4")
    model.press("Enter")
    expect(model).to_have_value("openai/other, openai/gpt-4o")
    expect(visitor.locator("#plan")).to_contain_text("2 entries")
    for label in ("Model", "Only these tasks", "Repeats", "starter", "Agent", "Job name"):
        visitor.get_by_label(label, exact=True).press("Enter")

    visitor.get_by_label("Leave out").fill("typo")
    expect(visitor.locator("#plan")).to_contain_text("No task matches 'typo'")
    assert not Job.objects.exists()
    visitor.get_by_role("button", name="Launch").press("Enter")
    visitor.wait_for_url("**/jobs/*/")
    assert Job.objects.get().lanes.count() == 2


def test_an_agent_chosen_before_the_script_has_loaded_gets_its_own_fields(visitor, live_server):
    held = []
    visitor.route("**/launch*.js", lambda route: held.append(route))
    with visitor.expect_request("**/launch*.js"):
        visitor.goto(live_server.url + reverse("launch"), wait_until="commit")
    visitor.get_by_label("Agent", exact=True).select_option("command")
    held[0].continue_()
    expect(visitor.locator(".entry [name$=run]")).to_be_visible()
