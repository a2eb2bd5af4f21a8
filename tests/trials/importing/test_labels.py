import io

import pytest
from django.core.management import call_command
from django.urls import reverse

from tests.factories import write_task
from tests.trials.importing.files import tb_row, tb_run, write
from trials.core.errors import InputError
from trials.datasets import labels, versions
from trials.formats import label_sheet
from trials.models import Dataset, Task

CLEAN = 'task,category,difficulty,tags\nsort,données,easy,"text, cli"\ncount,données,,\n'
ROWS = {
    "sort": {"category": "données", "difficulty": "easy", "tags": ["text", "cli"]},
    "count": {"category": "données"},
}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("easy", "\uff25asy.").replace("count,données", "count,Données."),
        "task;category;difficulty;tags\nsort;données;easy;text, cli\ncount;données\n",
        'sep=;\ntask;category;difficulty;tags;;\nsort;données;easy;"text;cli";;\n;;;;;\ncount;données;;;;\n',
        "Task ID\t CATEGORY \tDifficulty\tTags\nsort\tdonnées\tEASY\ttext|\xa0cli\nunlabelled\ncount\tDonnées\t\t\n",
        f"Labels of each task, March,,\n,,,\n\n{CLEAN}\n,,,\n{CLEAN}",
        "tags,Notes,difficulty,category,task\n\"['text', 'cli']\",\"two\nlines\",easy,données,sort\n,,,données,count",
    ],
)
def test_sheets_as_people_save_them(text):
    assert label_sheet.read(text.encode(), "labels.csv").rows == ROWS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"", "no header row"),
        (b"sort,text,easy\n", "no header row"),
        (b"task,category\n", "no row with a label"),
        (b"task,tags\nsort,text,cli\n", "line 2 has more cells"),
        (b"task,category\nsort,a\nsort,b\n", "line 3 gives sort another category"),
        (b"task,category\n,a\n", "line 2 has labels but no task"),
        (b'task,category\nsort,"a\ncount,b\n', "never closed"),
        (b'task,tags\nsort,"a, b\ncount,b\n', "never closed"),
        (b"task,category,Category\nsort,a,b\n", "more than one column"),
    ],
)
def test_sheets_that_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        label_sheet.read(data, "labels.csv")


@pytest.fixture
def dataset(load, tmp_path):
    load(tb_run(tmp_path / "run", [tb_row("sort"), tb_row("count")]))
    return Dataset.objects.get()


def test_the_command(dataset, tmp_path):
    Task.objects.update(difficulty="hard")
    sheet = write(tmp_path / "labels.csv", "task,category,difficulty,owner\nSort,text,,me\nghost,text,easy,me\n")
    call_command("dataset", "label", "core", str(sheet), stdout=(out := io.StringIO()))
    assert out.getvalue().splitlines() == [
        "Labelled 1 of 2 tasks.",
        "Not in the dataset: ghost.",
        "Columns that are none of category, difficulty, suite, tags: owner.",
    ]
    assert list(Task.objects.values_list("category", "difficulty")) == [("", "hard"), ("text", "hard")]
    with pytest.raises(InputError, match="has no task of core"):
        labels.from_sheet(dataset, b"task,category\nghost,text", "labels.csv")


def test_the_downloaded_sheet_can_be_uploaded(dataset, user_client):
    labels.from_sheet(dataset, CLEAN.encode(), "labels.csv")
    url = reverse("dataset-labels", args=[dataset.pk])
    assert label_sheet.read(b"".join(user_client.get(f"{url}?template")), "labels.csv").rows == ROWS


def add_labelled(tmp_path):
    write_task(tmp_path / "mine", "sort", toml='[metadata]\ncategory = "files"\ndifficulty = "easy"')
    return versions.add(str(tmp_path / "mine")).version.dataset


def test_copying_fills_in_only_what_is_missing(dataset, tmp_path, user_client):
    dataset.tasks.update(difficulty="hard")
    user_client.post(reverse("dataset-labels", args=[dataset.pk]), {"lender": add_labelled(tmp_path).pk})
    assert list(dataset.tasks.values_list("category", "difficulty")) == [("", "hard"), ("files", "hard")]


def test_an_import_borrows_labels(load, tmp_path):
    add_labelled(tmp_path)
    report = load(tb_run(tmp_path / "run", [tb_row("sort"), tb_row("count")]))
    assert report.guesses.shown == ["Labels for 1 task of core@0.1 are taken from mine."]
    assert Task.objects.get(dataset__name="core@0.1", name="sort").category == "files"
