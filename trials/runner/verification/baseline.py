"""Tells the task's own processes and files from the agent's, in a sandbox that the agent and the tests share."""

import shutil
import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile

from trials.runner.assignment import Assignment
from trials.runner.control import Deadline
from trials.runner.sandbox import ROOT, Command, Sandbox, uploading
from trials.runner.scripts import Report, script

_SURVEY_TIMEOUT_SEC = 120
# This is the session of the entry point. No command can join it.
_FIRST_SESSION = 1
_ALL_LOGS = "*"
_images_without_tests: set[str] = set()


class Baseline:
    """The sessions of the task's processes, the names of its files in /logs/verifier, and a copy of its /tests."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sessions = {_FIRST_SESSION}
        self.logs: set[str] = set()
        self._sandbox = sandbox
        self._tests = SpooledTemporaryFile(1 << 20)  # noqa: SIM115 - see close()

    def take(self, work: Assignment) -> None:
        """Call this before anything of the agent's runs. It is cheap if the task has started nothing by then."""
        sandbox, environment = self._sandbox, work.task.environment
        is_plain = not (sandbox.runs_services or sandbox.healthcheck or environment.healthcheck or environment.compose)
        if not is_plain:
            self._adopt(self.survey())
        if not is_plain or sandbox.image_id not in _images_without_tests:
            self._save_tests()
            if is_plain and not self._tests.tell():
                _images_without_tests.add(sandbox.image_id)

    def take_from_snapshot(self) -> None:
        """A snapshot is made after the agent's planted files were removed, so all that it holds may stay."""
        self.logs = {_ALL_LOGS}
        self._save_tests()

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Wrap a step's set-up in this. What it starts is the task's own, unlike what an earlier step's agent left."""
        earlier = self.survey().sessions
        yield
        self._adopt(self.survey(), ignored_sessions=earlier)
        self._save_tests()

    def survey(self) -> Report:
        command = Command(script("survey"), ROOT, internal=True)
        return Report(self._sandbox.run(command, Deadline(_SURVEY_TIMEOUT_SEC)).output)

    def restore_tests(self, fixed: Collection[str]) -> None:
        """Put the saved files back into an emptied /tests, except below the `fixed` paths, which were not emptied."""
        if not self._tests.tell():
            return
        skipped = tuple(f"{path}/" for path in fixed)
        self._tests.seek(0)
        with tarfile.open(fileobj=self._tests) as saved, uploading(self._sandbox) as upload:
            for member in saved:
                # A /tests that is a link could lead to a folder in which the agent has planted files.
                if not f"/{member.name}/".startswith(skipped) and (member.name != "tests" or member.isdir()):
                    upload.archive.addfile(member, saved.extractfile(member) if member.isfile() else None)

    def close(self) -> None:
        self._tests.close()

    def _adopt(self, report: Report, ignored_sessions: Collection[int] = ()) -> None:
        processes = [(session, line) for session, line in report.processes if session not in ignored_sessions]
        self.sessions |= {session for session, _ in processes}
        self.logs |= set(report.about("log"))
        # A server of the task's may start a log later. That cannot be told from a file of the agent's, so both stay.
        if _ALL_LOGS in self.logs or any(line not in ("", "sleep infinity") for _, line in processes):
            self.logs = {_ALL_LOGS}

    def _save_tests(self) -> None:
        self._tests.seek(0)
        self._tests.truncate()
        with self._sandbox.download_tar("/tests") as tar:
            if tar:
                shutil.copyfileobj(tar, self._tests)
