"""What is the task's own in a container that the agent and the tests share, so that only the agent's is removed."""

import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

from trials.runner.assignment import Assignment
from trials.runner.control import Deadline
from trials.runner.sandbox import ROOT, Command, Sandbox, uploading
from trials.runner.scripts import script

_SURVEY_TIMEOUT_SEC = 120
_FIRST_SESSION = 1  # that of the entry point, which no command can join
_ALL_LOGS = "*"
_images_without_tests: set[str] = set()


@dataclass(frozen=True)
class Process:
    session: int
    line: str  # empty for a helper of ours


def reported(output: str, kind: str) -> list[str]:
    """What the lines of one of our scripts say about this kind of thing."""
    return [line.removeprefix(f"{kind} ") for line in output.splitlines() if line.startswith(f"{kind} ")]


def processes_in(output: str) -> list[Process]:
    parts = (text.partition(" ") for text in reported(output, "process"))
    return [Process(int(session), line) for session, _, line in parts if session.isdecimal()]


class Baseline:
    """The task's processes, its files in /logs/verifier, and its files in /tests."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sessions = {_FIRST_SESSION}
        self.logs: set[str] = set()
        self._sandbox = sandbox
        self._tests = SpooledTemporaryFile(1 << 20)  # noqa: SIM115 - see close()

    def take(self, work: Assignment) -> None:
        """Call it before anything of the agent's runs. Where only the image can have brought anything, it is cheap."""
        sandbox, environment = self._sandbox, work.task.environment
        is_plain = not (sandbox.runs_services or sandbox.healthcheck or environment.healthcheck or environment.compose)
        if not is_plain:
            self._adopt(*self._survey())
        if not is_plain or sandbox.image_id not in _images_without_tests:
            self._save_tests()
            if is_plain and not self._tests.tell():
                _images_without_tests.add(sandbox.image_id)

    def take_from_snapshot(self) -> None:
        """A snapshot is made after all that the agent planted has gone."""
        self.logs = {_ALL_LOGS}
        self._save_tests()

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Around a step's set-up. What an earlier step's agent left running does not become the task's."""
        earlier = {process.session for process in self._survey()[0]}
        yield
        processes, logs = self._survey()
        self._adopt([process for process in processes if process.session not in earlier], logs)
        self._save_tests()

    def restore_tests(self, fixed: Collection[str] = ()) -> None:
        """Into an empty /tests. `fixed` are mounts that could not be emptied."""
        if not self._tests.tell():
            return
        skipped = tuple(f"{path}/" for path in fixed)
        self._tests.seek(0)
        with tarfile.open(fileobj=self._tests) as saved, uploading(self._sandbox) as upload:
            for member in saved:
                if not f"/{member.name}/".startswith(skipped):
                    upload.member(member, saved.extractfile(member) if member.isfile() else None)

    def close(self) -> None:
        self._tests.close()

    def _survey(self) -> tuple[list[Process], list[str]]:
        ran = self._sandbox.run(Command(script("survey"), ROOT, is_ours=True), Deadline(_SURVEY_TIMEOUT_SEC))
        return processes_in(ran.output), reported(ran.output, "log")

    def _adopt(self, processes: list[Process], logs: list[str]) -> None:
        self.sessions |= {process.session for process in processes}
        self.logs |= set(logs)
        # Nothing tells the log that a task's server starts later from a file of the agent's, so both stay.
        if any(process.line not in ("", "sleep infinity") for process in processes):
            self.logs.add(_ALL_LOGS)
        if _ALL_LOGS in self.logs:
            self.logs = {_ALL_LOGS}

    def _save_tests(self) -> None:
        self._tests.seek(0)
        self._tests.truncate()
        with self._sandbox.download("/tests", with_folders=True) as files:
            if (top := next(files, None)) and top.is_folder:
                with tarfile.open(fileobj=self._tests, mode="w") as archive:
                    archive.addfile(top.as_member("/tests"))
                    for file in files:
                        if file.content or file.is_folder or file.link or file.same_as:
                            archive.addfile(file.as_member("/tests"), file.content)
