"""A job over several datasets, whose tasks may share names."""

import html
import io
import re

import pytest
from rich.console import Console

from leaderboards.reports.gating import gate
from leaderboards.reports.terminal import print_leaderboard
from tests.leaderboards.results import export, make_version, read_csv, record

pytestmark = pytest.mark.django_db


@pytest.fixture
def job():
    job = record(make_version(3, "large"), {"a": "P P P", "b": "P F E"})
    small = make_version(1, "small")
    other = record(small, {"a": "F", "b": "P"})
    other.trials.update(job=job)
    other.delete()
    job.versions.add(small)
    return job


def test_exports_pool_the_tasks_or_keep_the_datasets_apart(job):
    def scores(*options):
        return [(row["dataset"], row["agent"], row["score"][:4]) for row in read_csv(export("leaderboard", *options))]

    apart = [("large", "a", "1.0"), ("large", "b", "0.33"), ("small", "b", "1.0"), ("small", "a", "0.0")]
    assert scores("--job", job.name) == [("large, small", "a", "0.75"), ("large, small", "b", "0.5")]
    assert scores("--job", job.name, "--by", "dataset") == scores() == apart
    assert scores("--job", job.name, "--dataset", "small") == apart[2:]
    evals = read_csv(export("leaderboard", "--job", job.name, "--format", "goose", "--by", "task"))
    assert len({(row["entry"], row["dataset"], row["eval_name"]) for row in evals}) == 8


def test_the_gate_judges_the_pooled_score_and_shows_each_dataset(job):
    assert [gate(job, minimum).exit_code for minimum in (0.5, 0.75, 0.8)] == [0, 3, 1]
    assert "| small | a | 1 | 0.0% | 0 | 1 | 0 |" in gate(job).markdown


def test_the_result_table_has_each_dataset_and_the_whole(job):
    print_leaderboard(job, Console(file=(out := io.StringIO()), width=100))
    lines = re.findall(r"^ (large|small|All datasets|a) +(\S+)", out.getvalue(), re.MULTILINE)
    assert [score if name == "a" else name for name, score in lines] == [
        *("large", "100.0%", "small", "0.0%", "All datasets", "75.0%")
    ]


def test_a_datasets_column_leads_to_its_own_leaderboard(job, admin_client):
    page = admin_client.get(f"/leaderboard/?job={job.pk}").text
    assert "By dataset" in page
    address = html.unescape(re.search(r'<a href="([^"]+)">small</a>', page)[1])
    rows = admin_client.get(address).context["board"].rows
    assert [(str(row.entry), row.ranked_score) for row in rows] == [("b", 1), ("a", 0)]
