from django.urls import reverse

from tests.factories import PASS
from tests.pages import words
from trials.core.records import Grade, Verdict


def test_a_search_finds_what_the_new_tests_said(story, admin_client):
    job = story.run(PASS)
    story.change()
    story.start()
    test = {"name": "test_totals", "status": "failed", "message": "off by one"}
    story.grade(Verdict(reward=0, grades=(Grade({"reward": 0}, "reward", [test], "FAILED sums\n"),)))
    for text, place in {"failed SUMS": "Tests", "test_totals": "Tests", "off by": "Tests", "a log": "Regrade"}.items():
        assert "Found in 1 of the 1" in words(admin_client.get(reverse("search"), {"job": job.pk, "text": text}))
        page = admin_client.get(job.trials.get().get_absolute_url(), {"tab": "search", "text": text})
        assert f">{place}</a>" in page.text.partition("1 line with")[2]
