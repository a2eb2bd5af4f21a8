import shutil
from pathlib import Path

import pytest

from tests.evalsite.accounts.people import logged_in, with_token
from tests.harness import wait_for
from tests.trials.importing.files import harbor_job, harbor_trial
from trials.models import Activity

pytestmark = pytest.mark.django_db(transaction=True)

PAGE = "<script>alert(1)</script>"


def imported(api, path, **choices):
    with Path(path).open("rb") as file:
        started = api.post("/api/v1/imports", {"files": file, **choices})
    assert started.status_code == 202
    address = f"/api/v1/imports/{started.json()['id']}"
    wait_for(lambda: api.get(address).json()["finished_at"])
    return api.get(address).json()


def test_results_are_uploaded_and_their_files_come_back_only_as_downloads(tmp_path):
    job, api = harbor_job(tmp_path / "night"), with_token("operator")
    harbor_trial(job, "sweep__a", files={"artifacts/page.html": PAGE})
    harbor_trial(job, "mop__a", reward=0)
    report = imported(api, shutil.make_archive(job, "zip", job), dataset="house")
    [read] = report["jobs"]
    assert (report["state"], read["datasets"], read["passed"], read["failed"]) == ("finished", ["house"], 1, 1)
    assert Activity.objects.values_list("by", "action").first() == ("operator", "imported")

    [trial] = api.get("/api/v1/trials?outcome=passed").json()["items"]
    [attempt] = api.get(f"/api/v1/trials/{trial['id']}").json()["attempts"]
    assert "artifacts/page.html" in [file["path"] for file in attempt["files"]]
    for client, address in (
        (api, f"/api/v1/attempts/{attempt['id']}/file"),
        (logged_in("viewer"), f"/attempts/{attempt['id']}/file/"),
    ):
        file = client.get(address, {"path": "artifacts/page.html"})
        assert b"".join(file).decode() == PAGE
        assert (file["Content-Type"], file["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
        assert file["Content-Disposition"].startswith("attachment")


def test_a_file_with_no_results_fails_with_its_cause(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    report = imported(with_token("operator"), tmp_path / "notes.txt")
    assert (report["state"], "could be read from notes.txt" in report["failure"]) == ("failed", True)
