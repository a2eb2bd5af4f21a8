"""Which of the variables in a Compose file a worker must have."""

import pytest

from tests.trials.runner.writing import with_compose, write_all
from trials.core.variables import required_names, withheld
from trials.formats.tasks import compose_file, harbor_task


def read(tmp_path, environment, **options):
    write_all(tmp_path, {"task": with_compose({"services": {"main": {"environment": environment}}}, **options)})
    return harbor_task.read(tmp_path / "task", "task")


@pytest.mark.parametrize(
    ("reference", "required"),
    [
        ("$MAPS_API_KEY", ["MAPS_API_KEY"]),
        ("$$MAPS_API_KEY", []),
        ("${MAPS_API_KEY:-}", []),
        ("${COLOUR}", []),
        ("${COLOUR:-red}", []),
        ("${COLOUR:?say}", ["COLOUR"]),
        ("${MAPS_API_KEY}", ["MAPS_API_KEY"]),
    ],
)
def test_only_a_key_or_what_the_file_insists_on_is_required(tmp_path, reference, required):
    assert required_names(read(tmp_path, [f"A={reference}"]).variable_templates) == required


def test_the_folder_of_the_tests_is_given_and_needs_no_compose(tmp_path):
    environment = read(tmp_path, ["TEST_DIR=${TEST_DIR}"]).environment
    assert (environment.env, environment.compose) == ({"TEST_DIR": "/tests"}, None)


def test_the_tasks_own_value_comes_before_that(tmp_path):
    spec = read(tmp_path, ["WHERE=${TEST_DIR}"], files={"environment/.env": "TEST_DIR=/checks"})
    assert spec.environment.compose
    assert spec.variable_templates == []


@pytest.mark.parametrize("item", ["A=${JUDGE_KEY:-}", "A=${JUDGE_KEY-none}", "A=$JUDGE_KEY", "JUDGE_KEY"])
def test_a_variable_that_is_set_but_not_allowed_is_noticed_however_it_is_read(tmp_path, item):
    assert withheld(read(tmp_path, [item]).variable_templates, {"JUDGE_KEY": "set"}, []) == ["JUDGE_KEY"]


def test_harbors_variables_need_no_braces_and_leave_the_files_own_default(tmp_path):
    assert read(tmp_path, ["WHERE=$TEST_DIR/data"]).environment.env == {"WHERE": "/tests/data"}
    read(tmp_path, ["A=$MEMORY", "B=${CPUS:-2}"])
    assert compose_file.read(tmp_path / "task", "environment/docker-compose.yaml").defaults("harbor") == {"MEMORY": "0"}
