import pytest

from tests.factories import entry_spec, job_spec, write_task
from trials.core.errors import InputError
from trials.datasets import versions
from trials.jobs.launch import launching, planning
from trials.web.launch.forms import LaunchForm

pytestmark = pytest.mark.django_db


@pytest.fixture
def plan(tmp_path):
    for name, toml in {
        "a-windows": "metadata.category = 'games'\nenvironment.os = 'windows'",
        "chess": "metadata = {category = 'games', difficulty = 'hard', tags = ['search']}",
        "grep": "metadata = {category = 'files', difficulty = 'easy', tags = ['search']}",
        "tar": "metadata = {category = 'files', difficulty = 'hard'}",
        "unlabelled": "",
    }.items():
        write_task(tmp_path, name, toml=toml)
    version = versions.add(str(tmp_path)).version
    return lambda **choice: planning.plan(job_spec(version, [entry_spec("nop")], **choice))


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"labels": ["category=files"]}, "grep tar"),
        ({"labels": [" Category = FILES", "difficulty=hard"]}, "tar"),
        ({"labels": ["category=files", "category=games"]}, "chess grep tar"),
        ({"labels": ["tags=search"]}, "chess grep"),
        ({"labels": ["easy", "hard", "search"]}, "chess grep"),
        ({"task_count": 2}, "chess grep"),
        ({"task_count": 99, "exclude": ["*a*"]}, "chess grep"),
        ({"labels": ["hard"], "include": ["*r*"], "task_count": 1}, "tar"),
    ],
)
def test_tasks_are_selected_by_label_glob_and_count(plan, choice, expected):
    assert [task.name for task in plan(**choice).tasks] == expected.split()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"labels": ["category=gmaes"]}, "category=files, category=games"),
        ({"labels": ["colour=red"]}, "no kind of label"),
        ({"labels": ["games", "easy"]}, "these labels together"),
        ({"task_count": 0}, "task_count: It is too small"),
    ],
)
def test_a_selection_of_nothing_says_why(plan, choice, message):
    with pytest.raises(InputError, match=message):
        plan(**choice)


def test_launching_again_keeps_the_selection(plan):
    job = launching.launch(plan(labels=["category=files"], task_count=1))
    form = LaunchForm(initial=launching.spec_of(job).flat())
    assert (form["labels"].value(), form["task_count"].value()) == ("category=files", 1)
