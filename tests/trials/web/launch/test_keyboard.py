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
