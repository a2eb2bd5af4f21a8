import zipfile
from contextlib import closing

import pytest

from tests.conftest import missing
from trials.runner.docker import programs


class Ran:
    """A finished job, by the names of its tasks."""

    def __init__(self, site, job, said):
        self.site, self.said = site, said
        self.attempts = {attempt["task"]: attempt for attempt in site.attempts(job)}

    def __getitem__(self, task):
        assert task in self.attempts, self.said
        return self.attempts[task]

    def check(self, task, outcome, reason=""):
        assert (self[task]["outcome"], self[task]["reason"]) == (outcome, reason), self.log(task)

    def log(self, task):
        return self.site.log(self[task]["id"]).decode(errors="replace")

    def grades(self, task):
        return self.site.query("SELECT * FROM trials_verifierresult WHERE attempt_id = ? ORDER BY id", self[task]["id"])

    def files(self, task):
        with zipfile.ZipFile(self.site.home / f"storage/attempts/0/{self[task]['id']}/files.zip") as kept:
            return {name: kept.read(name) for name in kept.namelist()}


@pytest.fixture(scope="module")
def run_folder(engine, new_site):
    """Runs a folder of tasks as one job with the oracle, on an installation that the module shares."""
    with closing(new_site(EVALSITE_ARTIFACT_LIMIT_MB="4")) as site:

        def run(folder, *arguments, env=None, agent="oracle"):
            job = f"job-{len(site.query('SELECT 1 FROM trials_job'))}"
            options = ["-p", folder, "-a", agent, "--job-name", job, "--retries", "0", *arguments]
            done = site.run("run", *options, expect=None, env=env, timeout=900)
            return Ran(site, job, done.stdout + done.stderr)

        run.site = site
        yield run


@pytest.fixture(scope="session")
def compose():
    return programs.compose() or missing("Docker Compose is not installed.")
