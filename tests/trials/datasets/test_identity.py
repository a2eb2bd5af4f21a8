"""Which dataset a name or an upload means, and what stays the same about it."""

import shutil

import pytest

from tests.factories import write_task
from tests.trials.datasets.test_syncing import command
from trials.core.errors import InputError
from trials.datasets import labels, versions
from trials.models import Activity, Dataset

pytestmark = pytest.mark.django_db


def upload(folder, name=""):
    return versions.add(shutil.make_archive(str(folder), "zip", folder), name, uploaded_as="tasks.zip")


def write_set(folder, **instructions):
    for name, instruction in instructions.items():
        write_task(folder, name, files={"instruction.md": instruction})
    return folder


def test_the_same_tasks_from_elsewhere_leave_a_git_dataset_as_it_is(repository):
    version = versions.add(f"file://{repository}#main:tasks", "mine").version
    assert not upload(repository / "tasks", "mine").is_new
    assert not versions.add(str(repository / "tasks"), "mine").is_new
    after = version.dataset.current_version
    assert (after, after.source, after.commit) == (version, version.source, version.commit)


def test_unrelated_uploads_of_one_name_are_two_datasets_and_an_edit_is_a_version(tmp_path):
    first = write_set(tmp_path / "a", t1="Sort the file by its size.", t2="Start a web server.", hello="Say hello.")
    other = write_set(tmp_path / "b", t1="Win this game of chess.", t2="Mend the kernel build.", hello="Say hello.")
    assert [str(upload(folder).version) for folder in (first, other)] == ["tasks v1", "tasks-2 v1"]
    write_set(other, t1="Win this game of chess quickly.", t3="Count the words.")
    assert str(upload(other).version) == "tasks-2 v2"


def test_a_task_that_cannot_be_read_is_not_called_removed(tmp_path, admin_client):
    folder = write_task(tmp_path / "set", "folder", toml='[task]\nname = "acme/other-name"').parent
    write_set(folder, gone="Go.", stays="Stay.")
    dataset = versions.add(str(folder)).version.dataset
    (folder / "folder/task.toml").write_text("[task")
    shutil.rmtree(folder / "gone")
    assert "Since v1: 1 removed, 1 unreadable." in command("sync", "set")
    [problem] = dataset.current_version.problems
    assert f"unreadable acme/other-name\n  task.toml {problem['cause']}" in command("changes", "set")
    assert "task.toml is not" in admin_client.get(f"/datasets/{dataset.pk}/changes/").text


def test_a_label_has_one_spelling_whatever_its_source(tmp_path):
    toml = '[metadata]\ncategory = "{0}"\ndifficulty = "{0}"\ntags = ["{0}"]'.format
    folder = write_task(tmp_path / "set", "a", toml=toml("video games")).parent
    write_task(folder, "b", toml=toml("Video Games"))
    write_set(folder, c="Go.", d="Go.")
    dataset = versions.add(str(folder)).version.dataset
    labels.from_sheet(dataset, b"task,category,difficulty,tags,suite\nc,VIDEO GAMES,Video games,Video games,Core", "1")
    write_task(tmp_path / "lender", "d", toml=toml("Video games."))
    labels.copy(dataset, versions.add(str(tmp_path / "lender")).version.dataset)
    labels.from_sheet(dataset, b"task,suite\na,core\nb,CORE\nd,core", "2")
    assert (
        list(dataset.tasks.values_list("category", "difficulty", "tags", "suite"))
        == [("video games", "video games", ["video games"], "Core")] * 4
    )


def test_labels_and_the_reward_key_reach_the_activity_log(tmp_path):
    command("add", str(write_set(tmp_path / "set", a="Go.")), "--reward-key", "points")
    (sheet := tmp_path / "labels.csv").write_text("task,category\na,games")
    command("label", "set@1", str(sheet))
    assert list(Activity.objects.order_by("pk").values_list("action", "detail"))[1:] == [
        ("changed", "the reward that counts: points"),
        ("labelled", f"1 of its tasks, from {sheet}"),
    ]


@pytest.fixture
def two_versions(tmp_path):
    for name in ("mine", "core@0.1.1", "bench@1.0", "bench@2.0"):
        for instruction in ("One.", "Two."):
            versions.add(str(write_set(tmp_path / "set", a=instruction)), name)


def test_a_name_and_a_version(two_versions):
    meanings = {
        "mine": "mine v2",
        "mine@1": "mine v1",
        " mine@v1 ": "mine v1",
        "core": "core@0.1.1 v2",
        "core@0.1.1": "core@0.1.1 v2",
        "core@0.1.1@1": "core@0.1.1 v1",
        "starter@1": "starter v1",
    }
    assert {text: str(versions.find(text)) for text in meanings} == meanings
    refusals = {"mine@3": "no version 3", "bench": "any of these", "core@1": "no dataset", "": "no dataset"}
    for text, cause in refusals.items():
        with pytest.raises(InputError, match=cause):
            versions.find(text)


def test_what_acts_on_a_whole_dataset_refuses_an_older_version(two_versions, tmp_path):
    assert "mine v2 is unchanged" in command("sync", "mine@2")
    for arguments in (["sync", "mine@1"], ["trust", "mine@1"], ["add", str(tmp_path / "set"), "--name", "mine@1"]):
        with pytest.raises(InputError, match="the name alone"):
            command(*arguments)
    assert not Dataset.objects.filter(trusted=True).exists()


def test_a_sheets_label_outlasts_an_edit_until_the_task_gives_another(tmp_path):
    def category_after(test, category):
        write_task(tmp_path / "set", "a", test=test, toml=f'[metadata]\ncategory = "{category}"')
        return versions.add(str(tmp_path / "set")).version.tasks.get().category

    assert category_after("one", "misc") == "misc"
    labels.from_sheet(Dataset.objects.get(), b"task,category\na,games", "labels.csv")
    assert [category_after(*edit) for edit in [("two", "misc"), ("two", "science")]] == ["games", "science"]


def test_a_folder_of_links_to_tasks_is_followed_except_out_of_an_upload(tmp_path):
    folder = write_task(tmp_path / "chosen", "own").parent
    (folder / "linked").symlink_to(write_task(tmp_path / "all", "linked"))
    (folder / "latest").symlink_to("own")
    assert [task.name for task in versions.add(str(folder)).version.tasks.all()] == ["linked", "own"]

    added = versions.add(shutil.make_archive(str(folder), "tar", folder), "uploaded", uploaded_as="tasks.tar")
    assert [task.name for task in added.version.tasks.all()] == ["own"]
    assert [versions.describe(problem)[:22] for problem in added.problems] == ["linked: . is a link to"]
