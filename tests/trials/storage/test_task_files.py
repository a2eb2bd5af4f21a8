"""What counts as a task's content, and how it comes through archives, git and storage. No engine is needed."""

import hashlib
import io
import os
import shutil
import struct
import tarfile
import zipfile
from contextlib import contextmanager

import pytest
from django.core.files.storage import default_storage

from tests.factories import write_task
from tests.trials.datasets.conftest import commit, git
from trials.datasets import versions
from trials.formats import folders
from trials.formats.tasks import task_inputs
from trials.formats.tasks.discovery import read_task, scan
from trials.formats.tasks.spec import BrokenTask
from trials.storage import task_files

pytestmark = pytest.mark.django_db

THEN = 1_600_000_000
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
# Data folders hold digests, so that of an ordinary task must never change.
RELEASED_DIGEST = "13b421cbdf39f0ca9f6f3b86bbab1bfeea6e4201dec55ed9cc9e40e2c6ab5af8"


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@pytest.fixture
def task(tmp_path):
    """Its name is its own, since storage outlives a test and keeps the first times that it saw of a content."""
    with umask(0o022):
        return write_task(tmp_path / "set", "task", files={"instruction.md": str(tmp_path)})


def only_copy(source):
    return task_files.local_copy(versions.add(str(source)).version.tasks.get().digest)


def mode_and_time(path):
    return path.lstat().st_mode & 0o7777, int(path.lstat().st_mtime)


def problem_of(task):
    [problem] = scan(task.parent, "set").problems
    return f"{problem['file']} {problem['cause']}"


def copied(task, folder="tests"):
    return {str(name): str(path.relative_to(task)) for name, path in task_inputs.select(task, folder)}


@pytest.mark.parametrize("kind", ["", "gztar", "zip"])
def test_modes_times_and_empty_folders_are_kept(task, kind):
    modes = {"key": 0o600, "fixed": 0o444, "group": 0o664, "tool": 0o750, "empty": 0o700, "drop": 0o1777}
    for name, mode in modes.items():
        path = task / "environment" / name
        path.mkdir() if name in ("empty", "drop") else path.touch()
        path.chmod(mode)
        os.utime(path, (THEN, THEN))
    with umask(0o077):
        copy = only_copy(shutil.make_archive(task.parent, kind, task.parent) if kind else task)
    assert {name: mode_and_time(copy / "environment" / name) for name in modes} == {
        name: (mode, THEN) for name, mode in modes.items()
    }


def test_links_and_odd_names_are_kept_and_setuid_is_not(task):
    os.symlink("./nowhere/", task / "environment/link")  # noqa: PTH211 - Path would rewrite the target's spelling
    (task / "environment/._evidence").touch()
    (task / "environment/._evidence").chmod(0o6755)
    copy = only_copy(task)
    assert os.readlink(copy / "environment/link") == "./nowhere/"  # noqa: PTH115 - likewise
    assert mode_and_time(copy / "environment/._evidence")[0] == 0o755


def test_a_zip_gives_its_exact_times_and_plain_modes_where_it_has_none(task, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in filter(os.path.isfile, task.rglob("*")):
            archive.writestr(str(path.relative_to(task)), path.read_bytes())
        info = zipfile.ZipInfo("environment/from-windows")
        info.create_system, info.external_attr = 0, 0o100666 << 16
        info.extra = struct.pack("<HHBi", 0x5455, 5, 1, THEN + 1)
        archive.writestr(info, "")
    with umask(0o077):
        copy = only_copy(tmp_path / "set.zip")
    assert mode_and_time(copy / "environment/from-windows") == (0o644, THEN + 1)
    assert [mode_and_time(copy / name)[0] for name in ("task.toml", "tests")] == [0o644, 0o755]


def test_files_from_git_have_plain_modes_and_the_commits_time(task, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{THEN} +0000")
    git(task, "init")
    commit(task)
    with umask(0o077):
        copy = only_copy(f"file://{task}")
    assert (mode_and_time(copy / "tests/test.sh"), copy.name) == ((0o644, THEN), folders.digest(task))


@pytest.mark.parametrize("mask", [0o022, 0o002])
def test_an_ordinary_task_keeps_its_digest(tmp_path, mask):
    with umask(mask):
        task = write_task(tmp_path, "task", files={"environment/.git/HEAD": "main", ".git/HEAD": "own"})
    (task / "tests/test.sh").chmod(0o777 & ~mask)
    (task / "tests/link").symlink_to("test.sh")
    assert folders.digest(task) == RELEASED_DIGEST


def test_a_task_that_was_stored_with_its_litter_stays_the_same_task(task):
    write_task(task.parent, "task", files={"tests/__pycache__/test_it.cpython-311.pyc": "old"})
    (task / "tests/test.sh").chmod(0o755)
    version = versions.add(str(task)).version
    earlier, packed = hashlib.sha256(bytes(task)).hexdigest(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        folders.add_to_tar(archive, task)
    default_storage.save(task_files.storage_name(earlier), packed)
    version.tasks.update(digest=earlier)
    (task / "tests/test.sh").chmod(0o744)
    synced = versions.sync(version.dataset)
    assert (synced.is_new, synced.version.tasks.get().digest) == (False, earlier)
    (task / "tests/test.sh").chmod(0o700)
    assert versions.sync(version.dataset).is_new


@pytest.mark.parametrize("mask", [0o222, 0o077, 0o027])
def test_a_task_whose_files_all_have_other_default_modes_stays_the_same_task(task, mask):
    (task / "tests/test.sh").chmod(0o755)
    dataset = versions.add(str(task)).version.dataset
    for path in task.rglob("*"):
        path.chmod(path.stat().st_mode & ~mask)
    assert not versions.sync(dataset).is_new


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("tests/__pycache__/test_it.cpython-311.pyc", False),
        ("tests/unit/.pytest_cache/README.md", False),
        (".ruff_cache/entry", False),
        ("solution/.solve.sh.swp", False),
        ("steps/one/tests/__pycache__/a.pyc", False),
        ("task.toml~", False),
        ("environment/.DS_Store", False),
        ("tests/compiled.pyc", True),
        ("tests/fixture.txt~", True),
        ("environment/__pycache__/secret.cpython-311.pyc", True),
        ("environment/.Dockerfile.swp", True),
    ],
)
def test_what_tools_leave_beside_the_scripts_is_no_change(task, file, counts):
    for folder in ("tests/unit", "steps/one/tests"):
        (task / folder).mkdir(parents=True)
    before = read_task(task, "task")
    dataset = versions.add(str(task)).version.dataset
    (task / file).parent.mkdir(exist_ok=True)
    (task / file).touch()
    synced = versions.sync(dataset)
    assert (synced.is_new, read_task(task, "task") != before) == (counts, counts)
    assert (only_copy(task) / file).exists() == counts


@pytest.mark.parametrize("path", ["environment/Dockerfile", "environment/data"])
def test_another_mode_is_another_task_and_another_image(task, path):
    (task / "environment/data").mkdir()
    before = folders.digest(task), read_task(task, "task").environment.context_digest
    (task / path).chmod(0o700)
    assert not {folders.digest(task), read_task(task, "task").environment.context_digest} & set(before)


def test_harborignore_works_as_gitignore_does(task):
    files = ["test_old.py", "a.log", "Test_old.py", "build/x", "unit/test_old.py", "unit/b.log", "unit/keep.log"]
    rules = {
        "tests/.harborignore": "\ufeff/test_old.py\r\n# a note\r\n*.log\r\nbuild/\r\n!build/x\r\n",
        "tests/unit/.harborignore": "!keep.log",
    }
    write_task(task.parent, "task", files={f"tests/{name}": "" for name in files} | rules)
    assert copied(task).keys() == {"test.sh", "Test_old.py", "unit", "unit/test_old.py", "unit/keep.log"}


def test_a_link_to_elsewhere_in_the_task_brings_its_content(task):
    write_task(task.parent, "task", files={"environment/data/rows.csv": "1"})
    links = {"data": "../environment/data", "alias": "test.sh", "result": "/app/result", "all": ".."}
    for name, target in links.items():
        (task / "tests" / name).symlink_to(target)
    assert scan(task, "task").problems == []
    assert copied(task) == {
        **{name: f"tests/{name}" for name in ("test.sh", "alias", "result", "all")},
        "data": "environment/data",
        "data/rows.csv": "environment/data/rows.csv",
    }


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [
        ("tests/helper.py", "../../shared/helper.py", "points outside the task"),
        ("tests/helper.py", "../../../not-in-the-archive.py", "points outside the task"),
        ("solution/helper.py", "{set}/shared/helper.py", "points outside the task"),
        ("environment/shared", "../../shared", "points outside the task"),
        ("tests/recipe", "{set}/task/environment/Dockerfile", "a path of this machine"),
    ],
)
def test_a_link_that_would_dangle_is_refused_by_name(task, link, target, cause):
    (task.parent / "shared").mkdir()
    (task.parent / "shared/helper.py").touch()
    (task / link).symlink_to(target.format(set=task.parent))
    assert problem_of(task).startswith(f"{link} is a link")
    assert cause in problem_of(task)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"environment/rows.csv": LFS_POINTER}, "environment/rows.csv is a Git LFS pointer"),
        ({"tests/data/rows.csv": LFS_POINTER}, "tests/data/rows.csv is a Git LFS pointer"),
        ({"tests/.harborignore": "*.sh"}, "tests/test.sh is left out by .harborignore"),
        ({"solution/.harborignore": "!"}, "solution/.harborignore has a pattern"),
    ],
)
def test_a_file_that_would_not_arrive_is_refused_by_name(task, files, problem):
    assert problem_of(write_task(task.parent, "task", files=files)).startswith(problem)


def test_what_is_ignored_is_not_checked(task):
    write_task(task.parent, "task", files={"tests/.harborignore": "old*", "tests/old.csv": LFS_POINTER})
    (task / "tests/old.py").symlink_to("../../gone.py")
    assert scan(task, "task").problems == []


@pytest.mark.parametrize(
    ("toml", "file"), [("", "trajectory.json"), ("steps = [{name = 'a'}]", "steps/a/trajectory.json")]
)
def test_a_task_that_seeds_its_agent_is_marked_by_the_files_name(task, toml, file):
    write_task(task.parent, "task", toml=toml, files={file: "{}", "steps/a/instruction.md": "Go on."})
    assert file in versions.add(str(task)).version.tasks.get().refusal


def test_a_pointer_that_an_earlier_release_stored_is_refused_when_the_task_is_read(task):
    (task / "environment/rows.csv").write_text(LFS_POINTER)
    with pytest.raises(BrokenTask, match=r"environment/rows\.csv: is a Git LFS pointer"):
        read_task(task, "task")
