"""Collects a task's artifacts after the agent, stores them with the attempt, and hands them to a separate verifier."""

import io
import json
import posixpath
import shlex
import tarfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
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
from trials.runner.sandbox import ROOT, ROOT_NAMES, Command, Sandbox, SandboxFile
from trials.runner.verification.baseline import Baseline

MAX_BYTES = 4 << 30
MAX_FILES = 200_000
_PUBLISHED = "/logs/artifacts"
_THE_VERIFIERS_OWN = ("/tests/", *(f"/logs/verifier/{name}/" for name in (REWARD_TEXT, REWARD_JSON, CTRF)))
_CHOWN_TIMEOUT_SEC = 600

OpenSaved = Callable[[str], AbstractContextManager[IO[bytes]]]


class Handover:
    def __init__(self) -> None:
        self.folders: list[str] = []  # Each of these replaces what the verifier's image has at its path.
        self.absent: list[str] = []  # The agent may have deleted these, so its image must not bring them back.
        self._packed = SpooledTemporaryFile(4 << 20)  # noqa: SIM115 - see close()
        self._archive = tarfile.open(fileobj=self._packed, mode="w")  # noqa: SIM115
        self._saved_as: dict[str, str] = {}  # This maps each path in the sandbox to its name among the attempt's files.
        self._size = 0

    def load(self, work: Assignment, open_saved: OpenSaved) -> None:
        """Take the artifacts that an attempt stored. Raises FileNotFoundError if one was too big to be stored."""
        with open_saved(work.file_name(HANDOVER_MANIFEST)) as content:
            manifest = json.load(content)
        self.folders, self.absent = manifest["folders"], manifest.get("absent", [])
        for item in manifest["files"]:
            member = tarfile.TarInfo()
            member.mode, member.linkname = item["mode"], item["link"]
            # An older manifest has no times and no owners.
            member.mtime, (member.uid, member.gid) = item.get("modified", time.time()), item.get("owner", (0, 0))
            if item["saved_as"] is None:
                member.type = tarfile.SYMTYPE if item["link"] else tarfile.DIRTYPE
                self._add(item["path"], "", member, None)
                continue
            with open_saved(item["saved_as"]) as content:
                member.size = content.seek(0, io.SEEK_END)
                content.seek(0)
                self._add(item["path"], "", member, content)

    def deliver(self, sandbox: Sandbox, user: str) -> None:
        """The files keep their modes, so tests that do not run as root must own them to read them all."""
        if not self._saved_as:
            return
        self._archive.close()
        self._packed.seek(0)
        sandbox.upload(self._packed)
        if user not in ROOT_NAMES:
            tops = [path for path in self._saved_as if posixpath.dirname(path) not in self._saved_as]
            line = shlex.join(["chown", "-hR", user, *tops])
            sandbox.run(Command(line, ROOT, internal=True), Deadline(_CHOWN_TIMEOUT_SEC))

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
                if not self._can_hand_over(file, source):
                    bundle.skip(f"{name}/{file.path}", 0, "a link or a device, which is never followed")
                elif path and path not in self._saved_as:
                    if file.member.isdir() and not file.path:
                        self.folders.append(path)
                    if file.member.islnk():
                        file.member.linkname = _hard_link_target(file, source).lstrip("/")
                    self._add(path, f"{name}/{file.path}", file.member, file.content)
        if not found:
            self.absent += [] if f"{source}/".startswith(("/tests/", "/logs/")) else [source]
            work.recorder.say(f"The artifact {source} does not exist.")

    def save(self, work: Assignment, with_manifest: bool) -> None:
        """Store the files with the attempt, as far as its limit allows."""
        self._archive.close()
        self._packed.seek(0)
        bundle, items, stored = work.recorder.files, [], {}
        with tarfile.open(fileobj=self._packed) as archive:
            for member in archive:
                path = f"/{member.name}"
                if member.isfile() and (content := archive.extractfile(member)):
                    kept = bundle.add(self._saved_as[path], member.size, content)
                    stored[member.name] = bundle.name_of(self._saved_as[path]) if kept else ""
                about = {"mode": member.mode, "modified": member.mtime, "owner": [member.uid, member.gid]}
                saved_as = stored.get(member.linkname if member.islnk() else member.name)
                link = member.linkname if member.issym() else ""
                items.append({"path": path, **about, "link": link, "saved_as": saved_as})
        if with_manifest:
            manifest = json.dumps({"folders": self.folders, "absent": self.absent, "files": items}, indent=1).encode()
            bundle.add(work.file_name(HANDOVER_MANIFEST), len(manifest), io.BytesIO(manifest))

    def _can_hand_over(self, file: SandboxFile, source: str) -> bool:
        if file.member.islnk():
            return _hard_link_target(file, source) in self._saved_as
        return file.member.isfile() or file.member.isdir() or _stays_inside(file, source)

    def _add(self, path: str, saved_as: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        # Extended headers would override the new names, and could carry file capabilities into the verifier.
        member.name, member.pax_headers = path.lstrip("/"), {}
        self._archive.addfile(member, content)
        self._saved_as[path], self._size = saved_as, self._size + member.size


def gather(work: Assignment, sandbox: Sandbox, baseline: Baseline) -> Handover:
    """Run the collect hooks and take the artifacts: the agent's container first, and then the other services."""
    spec, handover = work.task.verifier, Handover()
    separate, artifacts = spec.environment is not None, spec.artifacts
    if spec.collect:
        sandbox.set_network(work.task.environment.network)
    if separate:
        collect(sandbox, "/logs/agent", work.recorder.files, work.file_name("agent"))
        if not any(item.source.rstrip("/") == _PUBLISHED and item.service == MAIN_SERVICE for item in artifacts):
            artifacts = [Artifact(source=_PUBLISHED), *artifacts]
    named = [item.service for items in (spec.collect, artifacts) for item in items]
    for service in dict.fromkeys([MAIN_SERVICE, *named]):
        place = sandbox if service == MAIN_SERVICE else sandbox.service(service)
        for hook in spec.collect:
            if hook.service == service and (session := _run_hook(work, place, hook)) and place is sandbox:
                baseline.sessions.add(session)
        for artifact in artifacts:
            if artifact.service == service:
                handover.take(work, place, artifact, MAX_BYTES if separate else work.recorder.files.limit_bytes)
        if service == MAIN_SERVICE and separate and work.is_last_step:
            # Nothing of the agent's may still change what the other services hold.
            sandbox.stop()
    if artifacts:
        handover.save(work, with_manifest=separate)
    return handover


def _run_hook(work: Assignment, place: Sandbox, hook: CollectHook) -> int | None:
    """Returns the hook's session. A hook that fails leaves an artifact missing, and the tests judge that."""
    work.recorder.say(f"Collecting in {hook.service}: {hook.command}")
    try:
        result = place.run(Command(hook.command, hook.user), Deadline(hook.timeout_sec), work.recorder.write)
    except Fault as fault:
        if hook.service == MAIN_SERVICE or fault.reason is Reason.WORKER_LOST:
            raise
        work.recorder.say(f"The hook could not run. {last_lines(fault.evidence)}", ALERT)
        return None
    if result.exit_code != 0:
        work.recorder.say(f"The hook {result.ending}.", ALERT)
    return result.session


def _is_excluded(path: str, patterns: list[str]) -> bool:
    """As with tar's --exclude, a pattern may match at any depth, and excludes all that is below its match."""
    return bool(path) and any(fnmatchcase(f"/./{path}/", f"*/{pattern.rstrip('/')}/*") for pattern in patterns)


def _hard_link_target(file: SandboxFile, source: str) -> str:
    return posixpath.join(source, file.member.linkname.partition("/")[2])


def _stays_inside(file: SandboxFile, source: str) -> bool:
    """A link that led out of its artifact could hand the tests their own expected answer."""
    parts = PurePosixPath(file.member.linkname).parts
    if file.path and ".." not in parts and file.member.linkname.startswith(f"{source}/"):
        return True
    ups = parts.count("..")
    return bool(file.path and parts) and parts[0] != "/" and ".." not in parts[ups:] and ups <= file.path.count("/")
