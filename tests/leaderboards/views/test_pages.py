import codecs
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.leaderboards.results import change, job_of, make_version, read_csv, record, selected, words
from trials.models import Attempt, DatasetVersion, Entry, Installation, Task, VerifierResult

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("address", ["/leaderboard/", "/compare/", "/export/trials/", "/tasks/1/", "/compare/tasks/1/"])
def test_a_login_is_needed(client, address):
    assert client.get(address).url.startswith("/login/")


def test_empty_pages_say_what_to_do_first(get):
    assert "No results yet" in get("/leaderboard/")
    assert "needs two sides" in get("/compare/")
    assert read_csv(get("/export/leaderboard/")) == []


@pytest.mark.parametrize("trials", [". .", "E E", "C C", "X X", "P -"])
@pytest.mark.parametrize("errors", ["fail", "exclude"])
def test_every_page_opens_on_next_to_nothing(get, trials, errors):
    version = make_version(2, category=["x", ""])
    record(version, {"a": trials, "b": "- F"})
    task = version.tasks.first().pk
    sides = f"a={Entry.of('a').pk}&b={Entry.of('b').pk}"
    pages = ["leaderboard/?", "leaderboard/?by=task&show=all&k=9&", "leaderboard/?by=category&sort=score&"]
    pages += ["leaderboard/?sort=-score&", "compare/?", f"tasks/{task}/?", f"compare/tasks/{task}/?{sides}&"]
    for page in pages:
        assert not re.search(r"\b(nan|None)\b", words(get(f"/{page}errors={errors}")))


@pytest.mark.parametrize(
    "query", ["k=0", "k=x", "by=colour", "job=999", "dataset=x", "errors=no", f"job={10**30}", "agent=%00"]
)
def test_a_bad_filter_is_named_and_never_ignored(get, query):
    job_of({"a": "P"})
    for page in ("leaderboard", "compare", "export/leaderboard", "export/trials"):
        assert "cannot be followed" in get(f"/{page}/?{query}", status=400)


@pytest.mark.parametrize("query", ["", "category=x", "category=(none)", "tag=t", "agent=a"])
def test_counts_link_to_exactly_their_trials(get, query):
    version = make_version(3, category=["x", "x", ""], tags=[["t"], [], ["t"]])
    record(version, {"a": "PEX SEC FFE", "b": "EPC PPX BS"})
    record(version, {"a": "E E E"}, hidden=True)
    record(make_version(1, "other", category=["x"]), {"a": "E"})
    table = get(f"/leaderboard/?version={version.pk}&{query}").partition('id="standings"')[2].partition("</table>")[0]
    counts = re.findall(r'href="(/trials/[^"]+)">(\d+)<', table)
    assert len(counts) >= 3
    assert [selected(address).count() for address, _ in counts] == [int(count) for _, count in counts]


def test_a_changed_dataset_shows_its_current_version_and_offers_the_old(get):
    old = make_version(2)
    record(old, {"a": "P F"})
    new = DatasetVersion.objects.create(dataset=old.dataset, number=2)
    new.tasks.set([old.tasks.get(name="t0"), Task.objects.create(dataset=old.dataset, name="t1", digest="changed")])
    assert "partial: 1 of 2 tasks" in get("/leaderboard/")
    assert "a scores 50.0%" in (page := words(get(f"/leaderboard/?dataset={old.dataset.pk}&version={old.pk}")))
    assert "its current version is 2" in page


def test_the_number_of_queries_does_not_grow(get):
    version = make_version(4, category=list("wxyz"))

    def queries():
        with CaptureQueriesContext(connection) as seen:
            for page in ("leaderboard/", "leaderboard/?by=category", "compare/"):
                get(f"/{page}")
        return len(seen)

    jobs = [record(version, {"a": "P F E .", "b": "F F P P"})]
    Installation.get()  # The first to ask makes this row.
    few = queries()
    jobs += [record(version, {f"agent{number}": "PF FF EP .."}) for number in range(10)]
    assert queries() == few
    for job in jobs:
        change(job, job.trials.filter(outcome="pending"), outcome="passed")
    assert queries() == few


def test_downloads_keep_the_filters_and_open_in_excel(admin_client):
    version = make_version(2, category=["réseau", "db"])
    record(version, {"a": "PF F", "b": "P P"})
    for kind, rows in {"leaderboard": 1, "trials": 2, "tasks": 1}.items():
        response = admin_client.get(f"/export/{kind}/?version={version.pk}&agent=a&category=réseau")
        content = response.getvalue()
        assert response.streaming
        assert content.startswith(codecs.BOM_UTF8)
        assert len(read_csv(content.decode("utf-8-sig"))) == rows


@pytest.mark.parametrize(
    ("a", "b", "sentence"),
    [
        ("P " * 10, "F " * 10, "a is ahead of b on these 10 tasks (+100.0 points"),
        ("P P F", "F P F", "Whether more repeats could is unknown"),
        ("PP PP FF PP FF", "FF FF PP PP FF", "Only more tasks can"),
        ("PPF PFF PPF PPP", "PFF PFF PPF PPF", "More repeats could settle it"),
        ("P F", "F P", "Their scores are level"),
        ("P -", "- F", "no scored task in common"),
    ],
)
def test_a_comparison_in_a_sentence(get, a, b, sentence):
    job_of({"a": a, "b": b})
    assert sentence in words(get("/compare/"))


def test_two_jobs_are_compared_entry_by_entry(get):
    version = make_version(8)
    old = record(version, {"a": "P " * 8, "b": "F " * 8}, name="old")
    new = record(version, {"a": "E " + "F " * 7, "b": "F " * 8}, name="new", hidden=True)
    address = f"/compare/?job_a={new.pk}&job_b={old.pk}"
    page = words(get(address))
    assert "a in new is behind a in old on these 8 tasks" in page
    assert "Every entry that both jobs have" in page
    shared = read_csv(get(f"{address}&shared-export=csv").lstrip("\ufeff"))
    assert sorted((row["entry"], row["gap"], row["significant"]) for row in shared) == [
        ("a", "-1.0", "True"),
        ("b", "0.0", "False"),
    ]
    rows = read_csv(get(f"{address}&only-b-export=csv").lstrip("\ufeff"))
    assert [(row["task"], row["a"], row["a_errors"], row["b"]) for row in rows[:2]] == [
        ("t0", "0", "1", "1"),
        ("t1", "0", "0", "1"),
    ]


@pytest.mark.parametrize(
    ("results", "titles"),
    [
        ({"oracle": "PP", "nop": "FF", "a": "PP", "b": "PF"}, []),
        ({"oracle": "P", "a": "FF"}, ["Nobody solves it"]),
        ({"oracle": "F", "nop": "P"}, ["The oracle fails", "Nop passes"]),
        ({"oracle": "PF", "a": "PP", "b": "PP"}, ["The oracle fails", "It is flaky"]),
        ({"a": "PF", "b": "FP", "c": "PP"}, ["It is flaky"]),
        ({"a": "EB"}, ["It often has no verdict"]),
    ],
)
def test_a_tasks_warnings(get, results, titles):
    task = job_of(results).trials.first().task
    assert re.findall(r"<strong>(.*?)\.</strong>", get(f"/tasks/{task.pk}/")) == titles


def test_the_tests_that_fail_most_come_from_each_trials_latest_result(get):
    job = job_of({"a": "FFP"}, each={"attempt_count": 2})
    for trial, failing in zip(job.trials.order_by("pk"), ["xy", "y", ""], strict=True):
        for number, failed in [(1, "xyz"), (2, "xyz"), (2, failing)]:
            attempt, _ = Attempt.objects.get_or_create(trial=trial, number=number)
            tests = [{"name": name, "status": "failed" if name in failed else "passed"} for name in "xyz"]
            VerifierResult.objects.create(attempt=attempt, tests=tests)
    rows = read_csv(get(f"/tasks/{trial.task_id}/?tests-export=csv").lstrip("\ufeff"))
    assert [(row["test"], row["failures"], row["runs"]) for row in rows] == [("y", "2", "3"), ("x", "1", "3")]


def test_the_banner_offers_only_what_can_be_done(get):
    job = job_of({"a": "E P"})
    page = get("/leaderboard/")
    assert "Download the tasks to re-run" in page
    assert "Re-run it" not in page
    assert "It counts as not passed" in page
    job.versions.get().tasks.update(digest="abc")
    page = get("/leaderboard/?errors=exclude")
    assert "Re-run it" in page
    assert "It is left out of these scores" in page
