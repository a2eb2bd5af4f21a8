"""Which tasks a leaderboard of imported results covers, and who is partial."""

import pytest

from leaderboards.analysis.leaderboard import Leaderboard
from leaderboards.analysis.scope import Scope
from tests.leaderboards.results import address_of, export, make_version, read_csv, record, rows_of, selected, words

pytestmark = pytest.mark.django_db


@pytest.fixture
def version():
    """Three entries have run all tasks but the last."""
    version = make_version(7, category=["x"] * 7)
    for name in "abc":
        record(version, {name: "P P P F F F"})
    return version


def ranked(**scope):
    return {name: row.score for name, row in rows_of(**scope).items() if row.rank}


@pytest.mark.parametrize(
    "stray",
    [
        {"stray": "P - - - - - P"},
        {"stray": "- - - - - - P"},
        {"stray": "P P P P P -"},
        {"a": "- - - - - - P"},
        {f"stray{number}": "P - - - - - P" for number in range(5)},
    ],
)
def test_a_stray_run_changes_no_rank_and_no_score(version, stray):
    record(version, stray)
    for scope in (
        {"version": version},
        {"jobs": list(version.jobs.all())},
        {"version": version, "labels": {"category": "x"}},
    ):
        assert ranked(**scope) == dict.fromkeys("abc", 0.5)


def test_an_extra_task_is_left_out_in_plain_sight(version, get):
    stray = record(version, {"stray": "P P P P P P E"})
    assert ranked(version=version) == {"stray": 1} | dict.fromkeys("abc", 0.5)
    assert rows_of(version=version, agents=["stray"])["stray"].tasks == 6
    page = get("/leaderboard/")
    extra = selected(address_of(page, "Left out, because few of the results have it: t6.")).get()
    assert selected(address_of(page, "stray<")).count() == 6
    assert len(read_csv(get("/export/tasks/"))) == 6
    assert "stray" in get(f"/tasks/{extra.task_id}/")
    assert rows_of(jobs=[stray])["stray"].tasks == 7


def test_a_hidden_or_deleted_job_leaves_no_trace(version, get):
    before = export("leaderboard", "--format", "md", "--by", "task")
    assert "t6" not in before
    stray = record(version, {f"stray{number}": "P " * 7 for number in range(4)}, hidden=True)
    assert export("leaderboard", "--format", "md", "--by", "task") == before
    stray.delete()
    assert export("leaderboard", "--format", "md", "--by", "task") == before


def test_a_task_whose_files_are_here_is_always_expected(version):
    version.tasks.filter(name="t6").update(digest="abc")
    assert ranked(version=version) == {}


def test_all_tasks_of_a_lone_job_are_expected_of_its_entries():
    version = make_version(4)
    record(version, {"a": "P P P", "b": "P P P", "whole": "P P P F"})
    assert ranked(version=version) == {"whole": 0.75}


def test_runs_in_uneven_parts_cover_all_their_tasks():
    version = make_version(5)
    for part in ("P P P", "- - - F F"):
        record(version, {"a": part, "b": part})
    assert ranked(version=version) == {"a": 0.6, "b": 0.6}


def test_an_unfinished_import_is_partial_until_a_whole_job_has_its_tasks(get):
    version = make_version(3)
    record(version, {"a": "P P P"}, missing=6)
    assert "partial: 6 planned trials missing" in words(get("/leaderboard/"))
    record(version, {"a": "P"})
    [row] = read_csv(export("leaderboard"))
    assert (row["rank"], row["partial"], row["tasks"], row["missing"]) == ("", "True", "3", "6")
    assert [row["rank"] for row in read_csv(export("leaderboard", "--by", "task"))] == ["1"] * 3
    record(version, {"a": "P P P"})
    assert ranked(version=version) == {"a": 1}


def test_unfinished_imports_do_not_outvote_a_whole_one():
    version = make_version(4)
    record(version, {"a": "P P P", "b": "P P P"}, missing=1)
    record(version, {"whole": "P P P F"})
    assert ranked(version=version) == {"whole": 0.75}


def test_two_contents_of_one_name_are_never_pooled():
    version = make_version(2, checksum=["aaaa", "bbbb"])
    version.tasks.update(name="same")
    record(version, {"a": "P F"})
    found = {one.cluster: one.rows[0].score for one in Leaderboard.of(Scope(version=version)).by("task")}
    assert found == {"same (aaaa)": 1, "same (bbbb)": 0}


def test_a_later_run_of_equal_weight_leaves_the_first_its_rank():
    version = make_version(4)
    record(version, {"first": "P P F"})
    record(version, {"stray": "P P - P"})
    assert list(ranked(version=version)) == ["first"]
