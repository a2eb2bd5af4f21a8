"""Launching merged entries, and undoing merges."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.urls import reverse

from evalsite.accounts import tokens
from evalsite.accounts.users import owner
from evalsite.conf.roles import Role
from tests.factories import FAIL, OUTAGE, PASS, make_job, play
from trials.core.errors import InputError
from trials.jobs import lifecycle, removal
from trials.jobs.entries import merging
from trials.jobs.launch import launching
from trials.models import Entry, Job

pytestmark = pytest.mark.django_db


def samples(job):
    return sorted(job.trials.values_list("entry__agent", "repeat", "outcome"))


@pytest.fixture
def judged(tmp_path):
    job = make_job(tmp_path, entries=["oracle", "nop"])
    play(PASS, FAIL)
    return job, Entry.of("oracle"), Entry.of("nop")


def test_a_merged_entry_counts_under_the_other_and_still_runs_itself(judged, tmp_path):
    _, oracle, nop = judged
    merging.merge([nop], oracle)
    job = make_job(tmp_path, entries=["nop"], retries=1)
    attempts = play(OUTAGE)
    job.trials.update(not_before=None)
    attempts += play(OUTAGE)
    lifecycle.rerun(job.trials.all())
    attempts += play(FAIL)
    assert [attempt.config["agent"] for attempt in attempts] == ["nop"] * 3
    assert samples(job) == [("oracle", 1, "failed")]
    assert [entry.agent for entry in launching.spec_of(job).entries] == ["nop"]


def test_both_entries_of_a_merge_in_one_launch(judged, tmp_path):
    _, oracle, nop = judged
    merging.merge([nop], oracle)
    job = make_job(tmp_path, entries=["nop", "oracle"], repeats=2)
    assert [attempt.config["agent"] for attempt in play(FAIL, PASS, FAIL, PASS)] == ["nop", "oracle"] * 2
    assert [sample[:2] for sample in samples(job)] == [("oracle", repeat) for repeat in (1, 2, 3, 4)]
    assert launching.spec_of(Job.objects.get(pk=job.pk)).repeats == 2

    assert merging.unmerge(nop) == 3
    assert samples(job) == [
        ("nop", 1, "failed"),
        ("nop", 2, "failed"),
        ("oracle", 1, "passed"),
        ("oracle", 2, "passed"),
    ]
    assert (job.lanes.count(), Job.objects.get(pk=job.pk).repeats) == (2, 2)
    with pytest.raises(InputError, match="is not merged"):
        merging.unmerge(nop)


def test_undoing_one_merge_of_a_chain(judged):
    job, oracle, nop = judged
    merging.merge([nop], oracle)
    merging.merge([oracle], Entry.of("third"))
    merging.unmerge(nop)
    assert samples(job) == [("nop", 1, "failed"), ("third", 1, "passed")]


def test_a_merge_goes_with_the_last_of_its_trials(judged, tmp_path):
    job, oracle, nop = judged
    make_job(tmp_path)
    play(PASS)
    merging.merge([nop], oracle)
    removal.delete_job(job)
    assert make_job(tmp_path, entries=["nop"]).trials.get().entry.agent == "nop"


def test_the_page_names_both_entries_first_and_undoes(judged, client):
    job, oracle, nop = judged
    before, chosen = samples(job), {"entries": nop.pk, "into": oracle.pk}
    client.force_login(owner())
    question = client.post(reverse("entries"), chosen).text
    assert ("Merge into oracle?" in question, '"name">nop' in question, samples(job)) == (True, True, before)
    assert "Undo the merge of nop" in client.post(reverse("entries"), chosen | {"confirmed": 1}, follow=True).text
    assert "Moved 1 trial back to nop." in client.post(reverse("entries"), {"unmerge": nop.pk}, follow=True).text
    assert samples(job) == before


def test_the_command(judged):
    _, oracle, nop = judged

    def entry(*arguments):
        call_command("entry", *map(str, arguments), stdout=(printed := StringIO()))
        return printed.getvalue()

    assert "now called Best" in entry("rename", oracle.pk, "Best")
    assert "Moved 1 trial of nop to Best." in entry("merge", nop.pk, "--into", oracle.pk)
    assert entry("list") == f"{oracle.pk}\tBest\t2 trials\t\n{nop.pk}\tnop\tmerged into {oracle.pk}\n"
    assert "Moved 1 trial back to nop." in entry("unmerge", nop.pk)
    with pytest.raises(InputError, match="no entry with the id 'nop'"):
        entry("unmerge", "nop")


def test_the_api(judged, client):
    _, oracle, nop = judged
    sent = {
        "headers": {"Authorization": f"Bearer {tokens.create(owner(), 'ci', Role.OPERATOR, None)}"},
        "content_type": "application/json",
    }
    assert client.patch(f"/api/v1/entries/{oracle.pk}", {"label": "Best"}, **sent).json()["name"] == "Best"
    assert client.post(f"/api/v1/entries/{nop.pk}/merge", {"into": oracle.pk}, **sent).json() == {"trials": 1}
    listed = client.get("/api/v1/entries", headers=sent["headers"]).json()["items"]
    assert [(item["name"], item["merged_into_id"]) for item in listed] == [("Best", None), ("nop", oracle.pk)]
    assert client.post(f"/api/v1/entries/{nop.pk}/unmerge", **sent).json() == {"trials": 1}
