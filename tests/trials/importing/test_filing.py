"""Which dataset and which task imported results are filed under, and moving them."""

import io

import pytest
from django.core.management import call_command

from tests.evalsite.accounts.people import with_token
from tests.factories import make_job, write_task
from tests.trials.importing.files import harbor_trial, tb_row, tb_run, write
from tests.trials.importing.results import everything, leaderboard
from trials.core.errors import InputError
from trials.datasets import versions
from trials.formats.results.harbor.checksum import harbor_checksum
from trials.importing import importer, moving
from trials.jobs import removal
from trials.models import Activity, Dataset, Job, Task, Trial


@pytest.mark.parametrize(
    ("first", "second", "tasks"),
    [
        (("one", "a"), ("one", "a"), 1),
        (("one", "a"), ("one", "b"), 2),
        (("one", None), ("one", "b"), 1),
        (("one", "a"), ("acme/one", "a"), 1),
        (("acme/one", None), ("one", None), 1),
        (("one", "a"), ("acme/one", "b"), 2),
        (("acme/one", None), ("other/one", None), 2),
    ],
)
def test_one_task_is_one_name_and_content(load, tmp_path, first, second, tasks):
    for job, (name, checksum) in {"first": first, "second": second}.items():
        load(harbor_trial(tmp_path / job, f"x__{job}", task_name=name, task_checksum=checksum))
    assert Trial.objects.values("task").distinct().count() == Task.objects.count() == tasks


@pytest.mark.parametrize("step", [1, -1])
def test_results_count_for_a_datasets_files_only_if_they_are_of_those_files(load, tmp_path, step):
    for name in ("sort", "count"):
        write_task(tmp_path / "chores", name)
        harbor_trial(tmp_path / "job", f"{name}__a", task_checksum=harbor_checksum(tmp_path / "chores" / name))
    write(tmp_path / "chores/count/instruction.md", "Count something else.")
    for action in [lambda: load(tmp_path / "job"), lambda: versions.add(str(tmp_path / "chores"))][::step]:
        action()
    tasks = Dataset.objects.get().current_version.tasks.all()
    assert {task.name: task.trials.count() for task in tasks} == {"sort": 1, "count": 0}


def test_the_checksum_is_harbors(load, samples):
    load(samples / "harbor-0.26/jobs/oracle-nop")
    folder = samples / "harbor-0.26/tasks"
    changed = {task.name for task in Task.objects.all() if task.checksum != harbor_checksum(folder / task.name)}
    assert changed == {"fractional", "multikey", "sidecar"}


def rows(run, tasks=("sort", "count", "merge")):
    return [tb_row(task, run=run) for task in tasks]


@pytest.mark.parametrize("step", [1, -1])
def test_submissions_imported_one_at_a_time_share_a_leaderboard(load, tmp_path, step):
    named = tb_run(tmp_path / "20260301_scout_one" / "run", rows("named")).parent
    bare = write(tmp_path / "20260302_rover_two" / "run" / "results.json", {"results": rows("bare")}).parents[1]
    for submission in [named, bare][::step]:
        assert load(submission).jobs
    assert Dataset.objects.get().name == "core@0.1"
    assert [row["rank"] for row in leaderboard()] == ["1", "1"]


def test_a_run_of_other_tasks_stays_apart(load, tmp_path):
    load(tb_run(tmp_path / "run", rows("named")))
    report = load(write(tmp_path / "other.json", {"results": rows("other", ["sort", "fly"])}))
    assert report.jobs[0].datasets == ["terminal-bench-1"]


def test_a_stray_run_takes_no_rank_away(load, tmp_path):
    for agent in ("scout", "rover"):
        load(tb_run(tmp_path / agent, rows(agent), agent_name=agent))
    load(tb_run(tmp_path / "stray", rows("stray", ["sort", "extra"]), agent_name="stray"))
    assert {row["agent"]: row["rank"] for row in leaderboard()} == {"scout": "1", "rover": "1", "stray": ""}


def test_an_unfinished_job_is_not_ranked_even_alone(load, tmp_path):
    load(tb_run(tmp_path / "run", rows("run"), dataset_size=4))
    assert [(row["rank"], row["partial"]) for row in leaderboard()] == [("", "True")]


def test_a_deleted_job_leaves_no_trace_though_its_task_was_labelled(load, tmp_path):
    load(tb_run(tmp_path / "run", rows("run")))
    before = everything()
    load(tb_run(tmp_path / "stray", rows("stray", ["sort", "extra"]), agent_name="stray"))
    Task.objects.filter(name="extra").update(category="games")
    removal.delete_job(Job.objects.get(name="stray"))
    importer.tidy()
    assert everything() == before


def test_a_job_is_not_deleted_during_its_regrade(load, tmp_path):
    load(harbor_trial(tmp_path, "sort__a"))
    Job.objects.get().regrades.create()
    with pytest.raises(InputError, match="being regraded"):
        removal.delete_job(Job.objects.get())


@pytest.fixture
def apart(load, tmp_path):
    load(tb_run(tmp_path / "first", rows("first")))
    load(tb_run(tmp_path / "second", rows("second"), agent_name="rover"), dataset="mistake")
    return Job.objects.get(name="second")


def test_a_moved_job_joins_the_leaderboard_and_stays_when_it_grows(load, apart, tmp_path):
    assert len(leaderboard("--dataset", "mistake")) == 1
    Task.objects.filter(dataset__name="mistake", name="sort").update(category="files")
    call_command("move", "second", "core", stdout=(out := io.StringIO()))
    assert out.getvalue() == "Moved second to core@0.1.\n"
    assert (Dataset.objects.get().name, Task.objects.get(name="sort").category) == ("core@0.1", "files")
    assert [(row["rank"], row["trials"]) for row in leaderboard()] == [("1", "3")] * 2
    assert Activity.objects.filter(action="moved").exists()

    moving.move(apart, "own")
    load(tb_run(tmp_path / "second", rows("second", ["sort", "fly"]), agent_name="rover"))
    assert Trial.objects.filter(task__dataset__name="own").count() == 4


def test_moving_through_the_api_needs_an_operator(apart):
    for role, status in (("viewer", 403), ("operator", 200)):
        answer = with_token(role).post(f"/api/v1/jobs/{apart.pk}/move", {"dataset": "core@0.1"}, "application/json")
        assert answer.status_code == status
    assert (answer.json()["dataset"], apart.versions.get().dataset.name) == ("core@0.1", "core@0.1")


def test_moves_that_are_refused_change_nothing(apart, tmp_path):
    own = make_job(tmp_path / "own")
    before = everything()
    for job, dataset, cause in [
        (own, "core", "Only an imported job"),
        (apart, own.versions.get().dataset.name, "has none of the tasks"),
        (apart, " ", "needs a name"),
    ]:
        with pytest.raises(InputError, match=cause):
            moving.move(job, dataset)
    assert everything() == before
