import shutil
from datetime import timedelta

from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from tests.browser import browser, page, visitor  # noqa: F401
from tests.harness import wait_for
from tests.trials.importing.files import harbor_job, harbor_trial, raised, tb_row, tb_run, trajectory, write
from trials.importing import importer
from trials.models import Attempt, Entry, Job, Operation, Task
from trials.storage.mutex import holding

MARKUP = "<img src=x onerror=alert(1)>"


def upload(visitor, label, paths):  # noqa: F811
    visitor.visit(reverse("import"))
    visitor.get_by_label(label).set_input_files(paths)
    visitor.get_by_role("button", name="Import").click()


def test_from_a_folder_to_labels_and_entries(visitor, tmp_path):  # noqa: F811
    job = harbor_job(tmp_path / "résultats" / "nightly")
    files = {"agent/trajectory.json": trajectory("Done."), f"artifacts/{'long-' * 30}é.txt": "x" * 513}
    harbor_trial(job, "sort__a", files=files)
    harbor_trial(job, "sort__b", 0, model=MARKUP, exception_info=raised("RuntimeError", "LLM: HTTP 503"))
    write(job / "bad__a" / "result.json", "{")

    with holding("import"):
        upload(visitor, "Choose a folder", job.parent)
        expect(visitor.get_by_text("Waiting for another import")).to_be_visible()
    expect(visitor.get_by_text("Imported 2 trials in 1 job.")).to_be_visible(timeout=30_000)
    expect(visitor.get_by_text("résultats/nightly/bad__a/result.json: it is not valid JSON")).to_be_visible()
    kept = Attempt.objects.get(outcome="passed").files
    assert [(file["path"], file["size"]) for file in kept][1] == (list(files)[1], 513)
    assert list(importer._scratch_folder().iterdir()) == []

    visitor.get_by_role("link", name="Label its tasks").click()
    visitor.get_by_label("CSV file").set_input_files(write(tmp_path / "labels.csv", f"Task;Category\r\nsort;{MARKUP}"))
    visitor.get_by_role("button", name="Apply labels").click()
    expect(visitor.get_by_role("cell", name=MARKUP)).to_be_visible()
    assert Task.objects.get().category == MARKUP

    visitor.visit(reverse("entries"))
    visitor.get_by_label("Name for scout · acme/one").fill("Baseline")
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_text("The entry is now called Baseline.")).to_be_visible()
    visitor.get_by_role("checkbox", name=MARKUP).check()
    visitor.get_by_label("Merge the ticked entries into").select_option(label="Baseline")
    visitor.get_by_role("button", name="Merge").click()
    expect(visitor.get_by_role("heading", level=1)).to_contain_text("Merge")
    visitor.get_by_role("button", name="Merge").click()
    expect(visitor.get_by_text("Moved 1 trial to Baseline.")).to_be_visible()
    assert Entry.objects.get(label="Baseline").trials.count() == 2


def test_files_archives_and_mistakes(visitor, tmp_path):  # noqa: F811
    run = tb_run(tmp_path / "run", [tb_row("sort")])
    upload(visitor, "Choose files", [run / "results.json", run / "run_metadata.json"])
    expect(visitor.get_by_text("Imported 1 trial in 1 job.")).to_be_visible(timeout=30_000)
    assert str(Entry.objects.get()) == "scout · acme/one"

    upload(visitor, "Choose files", shutil.make_archive(run, "zip", run))
    expect(visitor.get_by_text("Nothing is new.")).to_be_visible(timeout=30_000)
    upload(visitor, "Choose files", write(tmp_path / "notes.txt", "hello"))
    expect(visitor.get_by_role("alert")).to_contain_text("notes.txt: it is not valid JSON", timeout=30_000)
    upload(visitor, "Choose files", [])
    expect(visitor.get_by_role("alert")).to_contain_text("Choose a folder")
    wait_for(lambda: not Operation.objects.filter(finished_at=None).exists())


def test_moving_a_job(visitor, load, tmp_path):  # noqa: F811
    load(tb_run(tmp_path / "first", [tb_row("sort", run="first")]))
    load(tb_run(tmp_path / "second", [tb_row("sort", run="second")]), dataset="mistake")
    visitor.visit(Job.objects.get(name="second").get_absolute_url())
    visitor.get_by_text("More", exact=True).click()
    visitor.get_by_role("link", name="Move to another dataset").click()
    visitor.get_by_label("Dataset", exact=True).fill("core@0.1")
    visitor.get_by_role("button", name="Move the job").click()
    expect(visitor.get_by_text("Moved second to core@0.1.")).to_be_visible()
    assert Task.objects.get().trials.count() == 2


def test_an_upload_whose_server_died_says_so(user_client):
    dead = Operation.objects.create(kind="import", name="big.zip", created_at=timezone.now() - timedelta(minutes=1))
    assert "The server stopped during this import" in user_client.get(dead.get_absolute_url()).text
