"""A task's artifacts: collected after the agent, kept with the attempt, and handed to a separate verifier."""

import io
import json
import posixpath
import shlex
import tarfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import Reason
from trials.formats.rewards import CTRF, REWARD_JSON, REWARD_TEXT
from trials.formats.tasks.spec import HANDOVER_MANIFEST, MAIN_SERVICE, Artifact, CollectHook
from trials.runner.assignment import Assignment
from trials.runner.collecting import collect
from trials.runner.control import Deadline, Fault
from trials.runner.recorder import ALERT
from trials.runner.sandbox import ROOT, Command, Sandbox, SandboxFile
from trials.runner.verification.baseline import Baseline

MAX_BYTES = 4 << 30
MAX_FILES = 200_000
_PUBLISHED = "/logs/artifacts"
_THE_VERIFIERS_OWN = ("/tests/", *(f"/logs/verifier/{name}/" for name in (REWARD_TEXT, REWARD_JSON, CTRF)))
_CHOWN_TIMEOUT_SEC = 600

OpenSaved = Callable[[str], AbstractContextManager[IO[bytes]]]


class Handover:
    def __init__(self) -> None:
        self.folders: list[str] = []  # each replaces what the verifier's image has there
        self._packed = SpooledTemporaryFile(4 << 20)  # noqa: SIM115 - see close()
        self._archive = tarfile.open(fileobj=self._packed, mode="w")  # noqa: SIM115
        self._saved_as: dict[str, str] = {}
        self._size = 0

    @classmethod
    def from_saved(cls, work: Assignment, open_saved: OpenSaved) -> "Handover":
        """From the files that an attempt kept. Raises FileNotFoundError if one was over their limit."""
        with open_saved(work.file_name(HANDOVER_MANIFEST)) as content:
            manifest = json.load(content)
        handover = cls()
        handover.folders = manifest["folders"]
        for item in manifest["files"]:
            # An older manifest has no times and no owners.
            modified, owner = item.get("modified", time.time()), tuple(item.get("owner", (0, 0)))
            file = SandboxFile("", 0, item["mode"], None, item["link"], modified=modified, owner=owner)
            if item["saved_as"] is None:
                handover._add(item["path"], "", replace(file, is_folder=not file.link))
                continue
            with open_saved(item["saved_as"]) as content:
                size = content.seek(0, io.SEEK_END)
                content.seek(0)
                handover._add(item["path"], "", replace(file, size=size, content=content))
        return handover

    def deliver(self, sandbox: Sandbox, user: str) -> None:
        """The files keep their modes, so tests that do not run as root must own them to read them all."""
        if not self._saved_as:
            return
        self._archive.close()
        self._packed.seek(0)
        sandbox.upload(self._packed)
        if user not in ("", ROOT, "root"):
            tops = [path for path in self._saved_as if posixpath.dirname(path) not in self._saved_as]
            line = shlex.join(["chown", "-hR", user, *tops])
            sandbox.run(Command(line, ROOT, is_ours=True), Deadline(_CHOWN_TIMEOUT_SEC))

    def close(self) -> None:
        self._archive.close()
        self._packed.close()

    def take(self, work: Assignment, sandbox: Sandbox, artifact: Artifact, limit_bytes: int) -> None:
        source = posixpath.normpath(f"/{artifact.source.lstrip('/')}")
        name = work.file_name(f"artifacts/{artifact.destination or source.removeprefix(_PUBLISHED + '/')}")
        if source == _PUBLISHED and not artifact.destination:
            name = work.file_name("artifacts")
        bundle, found = work.recorder.files, False
        with sandbox.download(source, with_folders=True) as files:
            for file in files:
                path, found = posixpath.join(source, file.path).rstrip("/"), True
                if _is_excluded(file.path, artifact.exclude) or f"{path}/".startswith(_THE_VERIFIERS_OWN):
                    continue
                if self._size + file.size > limit_bytes or len(self._saved_as) >= MAX_FILES:
                    why = f"over the limit of {limit_bytes >> 20:,} MB and {MAX_FILES:,} files of artifacts"
                    bundle.skip(f"{name}/{file.path}", file.size, f"{why}; later files were not read")
                    work.recorder.say(f"{path} is {why}. It is left out, with the rest of {source}.", ALERT)
                    break
                if not (file.content or file.is_folder or _stays_inside(file)):
                    bundle.skip(f"{name}/{file.path}", 0, "a link or a device, which is never followed")
                elif path and path not in self._saved_as:
                    self.folders += [path] * (file.is_folder and not file.path)
                    self._add(path, f"{name}/{file.path}", file)
        if not found:
            work.recorder.say(f"The artifact {source} does not exist.")

    def save(self, work: Assignment, with_manifest: bool) -> None:
        """Keep the files with the attempt, as far as its limit allows."""
        self._archive.close()
        self._packed.seek(0)
        bundle, items = work.recorder.files, []
        with tarfile.open(fileobj=self._packed) as archive:
            for member in archive:
                path, saved_as = f"/{member.name}", None
                if member.isfile() and (content := archive.extractfile(member)):
                    kept = bundle.add(self._saved_as[path], member.size, content)
                    saved_as = bundle.name_of(self._saved_as[path]) if kept else ""
                about = {"mode": member.mode, "modified": member.mtime, "owner": [member.uid, member.gid]}
                items.append({"path": path, **about, "link": member.linkname, "saved_as": saved_as})
        if with_manifest:
            manifest = json.dumps({"folders": self.folders, "files": items}, indent=1).encode()
            bundle.add(work.file_name(HANDOVER_MANIFEST), len(manifest), io.BytesIO(manifest))

    def _add(self, path: str, saved_as: str, file: SandboxFile) -> None:
        info = replace(file, path="").as_member(path)
        self._archive.addfile(info, file.content)
        self._saved_as[path], self._size = saved_as, self._size + info.size


def gather(work: Assignment, sandbox: Sandbox, own: Baseline) -> Handover:
    """Run the collect hooks and take the artifacts: the agent's container first, and then the other services."""
    spec, handover = work.task.verifier, Handover()
    separate, artifacts = spec.environment is not None, spec.artifacts
    if spec.collect:
        sandbox.set_network(work.task.environment.network)
    if separate:
        collect(sandbox, "/logs/agent", work.recorder.files, work.file_name("agent"))
        if not any(item.source.rstrip("/") == _PUBLISHED and item.service == MAIN_SERVICE for item in artifacts):
            artifacts = [Artifact(source=_PUBLISHED), *artifacts]
    for service in dict.fromkeys(
        [MAIN_SERVICE, *(item.service for items in (spec.collect, artifacts) for item in items)]
    ):
        place = sandbox if service == MAIN_SERVICE else sandbox.service(service)
        for hook in spec.collect:
            if hook.service == service and (session := _run_hook(work, place, hook)) and place is sandbox:
                own.sessions.add(session)
        for artifact in artifacts:
            if artifact.service == service:
                handover.take(work, place, artifact, MAX_BYTES if separate else work.recorder.files.limit_bytes)
        if service == MAIN_SERVICE and separate and work.is_last_step:
            sandbox.stop()  # so that nothing of the agent's can still change what the other services hold
    if artifacts:
        handover.save(work, with_manifest=separate)
    return handover


def _run_hook(work: Assignment, place: Sandbox, hook: CollectHook) -> int | None:
    """Returns its session. A hook that fails leaves an artifact missing, and the tests judge that."""
    work.recorder.say(f"Collecting in {hook.service}: {hook.command}")
    try:
        ran = place.run(Command(hook.command, hook.user), Deadline(hook.timeout_sec), work.recorder.write)
    except Fault as fault:
        if hook.service == MAIN_SERVICE or fault.reason is Reason.WORKER_LOST:
            raise
        work.recorder.say(f"The hook could not run. {last_lines(fault.evidence)}", ALERT)
        return None
    if ran.exit_code != 0:
        work.recorder.say(f"The hook {ran.ending}.", ALERT)
    return ran.session


def _is_excluded(path: str, patterns: list[str]) -> bool:
    """As tar's --exclude: a pattern may match at any depth, and takes all that is below its match."""
    return bool(path) and any(fnmatchcase(f"/./{path}/", f"*/{pattern.rstrip('/')}/*") for pattern in patterns)


def _stays_inside(file: SandboxFile) -> bool:
    """A link that led out of its artifact could hand the tests their own expected answer."""
    parts = PurePosixPath(file.link).parts
    ups = parts.count("..")
    return bool(file.path and parts) and parts[0] != "/" and ".." not in parts[ups:] and ups <= file.path.count("/")
