"""A task's image and files, as a container on a real engine has them."""

import os

import pytest

from tests.factories import reward_if, write_task
from tests.trials.runner.writing import IMAGE, write_all

pytestmark = pytest.mark.slow

THEN = 1_600_000_000
READY_IMAGE = {"toml": f"environment.docker_image = '{IMAGE}'\nenvironment.workdir = '/app'"}


def history(branch):
    return {
        "dockerfile": "COPY . /app",
        "files": {"environment/.git/HEAD": branch},
        "test": reward_if(f"grep -x {branch} /app/.git/HEAD"),
    }


def as_left(folder):
    """The condition that the files of `add_odd_files` are in this folder."""
    found = f"$(cd {folder} && stat -c '%a %Y' key empty | xargs) $(readlink {folder}/link)"
    return f'[ "{found}" = "600 {THEN} 750 {THEN} key" ]'


def add_odd_files(folder):
    (folder / "key").touch(0o600)
    (folder / "empty").mkdir()
    (folder / "empty").chmod(0o750)
    (folder / "link").symlink_to("key")


@pytest.fixture(scope="module")
def ran(run_folder, tmp_path_factory):
    tasks = {
        "own-workdir": {
            "dockerfile": "RUN useradd dev\nUSER dev\nWORKDIR /srv/job",
            "solve": "touch done",
            "test": reward_if("[ -e /srv/job/done ]"),
        },
        "dockerignore": {
            "dockerfile": "COPY . /app",
            "files": {"environment/.dockerignore": "build\nold", "environment/Build/x.c": "", "environment/old": ""},
            "test": reward_if("[[ -e Build/x.c && ! -e old ]]"),
        },
        "history-one": history("one"),
        "history-two": history("two"),
        "built": {"dockerfile": "COPY . /app", "test": reward_if(f"{as_left('/app')} && {as_left('/tests')}")},
        "copied": {
            **READY_IMAGE,
            "files": {"environment/Dockerfile": None, "environment/.git/HEAD": "main"},
            "test": reward_if(f"{as_left('/app')} && grep -x main /app/.git/HEAD"),
        },
        "inputs": {
            **READY_IMAGE,
            "files": {
                "shared/rows.csv": "rows",
                **{f"{folder}/.harborignore": "old.py" for folder in ("tests", "solution")},
                **{f"{folder}/old.py": "" for folder in ("tests", "solution")},
            },
            "solve": "[ ! -e /solution/old.py ] && cp /solution/rows.csv /app",
            "test": reward_if("[ ! -e /tests/old.py ] && cmp /tests/rows.csv /app/rows.csv"),
        },
    }
    folder = write_all(tmp_path_factory.mktemp("tasks"), tasks)
    for place in ("built/environment", "built/tests", "copied/environment"):
        add_odd_files(folder / place)
    for place in ("tests", "solution"):
        (folder / "inputs" / place / "rows.csv").symlink_to("../shared/rows.csv")
    # Files of one name, size and time, as in an archive, are what BuildKit could take for each other.
    for path in folder.rglob("*"):
        os.utime(path, (THEN, THEN), follow_symlinks=False)
    return run_folder(folder, "-n", "1")


def test_a_workdir_belongs_to_the_user_before_it(ran):
    ran.check("own-workdir", "passed")


def test_dockerignore_minds_letter_case(ran):
    ran.check("dockerignore", "passed")


def test_tasks_that_differ_only_in_their_history_each_get_their_own(ran):
    ran.check("history-one", "passed")
    ran.check("history-two", "passed")


@pytest.mark.parametrize("task", ["built", "copied"])
def test_files_arrive_as_their_author_left_them(ran, task):
    ran.check(task, "passed")


def test_tests_and_solutions_arrive_without_what_is_ignored_and_with_what_is_linked(ran):
    ran.check("inputs", "passed")


def test_a_worker_that_cannot_build_says_what_to_install(run_folder, tmp_path):
    write_task(tmp_path / "set", "to-build", dockerfile="ENV ONLY=here")
    no_docker = {"PATH": str(tmp_path)}
    ran = run_folder(tmp_path / "set", env=no_docker)
    ran.check("to-build", "error", "environment_failed")
    assert "docker-buildx" in ran["to-build"]["evidence"]
    assert "docker-buildx" in ran.site.run("doctor", expect=3, env=no_docker).stdout
