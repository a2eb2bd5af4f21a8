import subprocess

import pytest

from tests.factories import write_task


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "change")
    return git(folder, "rev-parse", "HEAD").strip()


@pytest.fixture
def repository(tmp_path):
    """At the tag v1: tasks/one and tasks/two. Since then, two's tests changed, one went and three came."""
    folder = tmp_path / "repository"
    write_task(folder / "tasks", "one")
    write_task(folder / "tasks", "two", test="echo old")
    git(folder, "init", "-b", "main")
    commit(folder)
    git(folder, "tag", "v1")
    git(folder, "rm", "-r", "tasks/one")
    write_task(folder / "tasks", "two", test="echo new", files={"tests/data.bin": b"\0\1"})
    write_task(folder / "tasks", "three")
    commit(folder)
    return folder
