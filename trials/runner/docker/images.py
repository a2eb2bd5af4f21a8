"""Builds or pulls each image once per content, and prunes the ones that no task uses any more."""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, ImageNotFound
from filelock import FileLock, Timeout

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import Reason
from trials.formats import folders
from trials.formats.tasks.spec import BrokenTask, EnvironmentSpec
from trials.runner.assignment import Assignment
from trials.runner.control import POLL_SEC, Deadline, Fault, OutOfTime, interruptible
from trials.runner.docker import programs
from trials.runner.docker.engine import Connection, Engine, engine_faults, explain
from trials.runner.output import Excerpt
from trials.runner.recorder import ALERT

_Show = Callable[[bytes], None]

_TAG_CHARS = 32
# Other names for a processor, which the engine never reports.
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "armhf": "arm"}


@dataclass(frozen=True)
class _Failure:
    at: float
    evidence: str


class Images:
    def __init__(self, engine: Engine, lock_folder: Path) -> None:
        self._engine = engine
        self._repository = f"evalsite-{engine.installation}"
        self._lock_folder = lock_folder
        self._failures: dict[tuple[str, str], _Failure] = {}  # by name and platform

    def name_of(self, environment: EnvironmentSpec) -> str:
        built = "-".join(filter(None, [self._name_for(environment.context_digest), environment.variant]))
        return environment.image or built

    def _name_for(self, context_digest: str) -> str:
        """The tag names the builder, since Docker's older builder makes another image of the same files."""
        return f"{self._repository}:buildkit-{context_digest[:_TAG_CHARS]}"

    def ensure(self, connection: Connection, work: Assignment, environment: EnvironmentSpec) -> dict[str, Any]:
        """The image as `docker inspect` gives it."""
        name = self.name_of(environment)
        with engine_faults("looking for the image"):
            if image := _inspect(connection, name, environment.platform):
                work.recorder.say(f"Using the image {name}")
                return image
            with self._turn(name, work):
                if not _inspect(connection, name, environment.platform):
                    self._make_or_share_failure(name, work, environment)
            return dict(connection.api.inspect_image(name))

    def survey(self, digests_in_use: Collection[str], prune: bool = False) -> dict[str, int]:
        """Count the images that we built. An old one is of a content that no current task has."""
        in_use = tuple(self._name_for(digest) for digest in digests_in_use if digest)
        with closing(self._engine.connect()) as connection:
            sizes = {
                tag: image["Size"]
                for image in connection.api.images(self._repository)
                for tag in image["RepoTags"] or ()
                if tag.startswith(f"{self._repository}:")
            }
            wanted = {tag for tag in sizes if tag.startswith(in_use)}
            for tag in sizes.keys() - wanted if prune else ():
                with suppress(APIError):  # a container still uses it
                    connection.api.remove_image(tag)
                    del sizes[tag]
        old = [size for tag, size in sizes.items() if tag not in wanted]
        return {
            "count": len(sizes),
            "size_mb": sum(sizes.values()) >> 20,
            "old_count": len(old),
            "old_size_mb": sum(old) >> 20,
        }

    @contextmanager
    def _turn(self, name: str, work: Assignment) -> Iterator[None]:
        """A file lock, since `evalsite run` and `evalsite serve` may want the same image at once."""
        lock = FileLock(self._lock_folder / f"{hashlib.sha256(name.encode()).hexdigest()}.lock")
        announced = False
        while not lock.is_locked:
            try:
                lock.acquire(timeout=POLL_SEC)
            except Timeout:
                work.stop.check()
                if not announced:
                    work.recorder.say("Waiting for another trial that is building this image")
                    announced = True
        try:
            yield
        finally:
            lock.release()

    def _make_or_share_failure(self, name: str, work: Assignment, environment: EnvironmentSpec) -> None:
        earlier = self._failures.get((name, environment.platform))
        if earlier and earlier.at > work.queued_at:
            work.recorder.say("This image just failed to build for another trial")
            raise Fault(Reason.BUILD_FAILED, earlier.evidence)
        evidence = self._make(name, work, environment)
        if evidence:
            work.recorder.say("Trying once more", ALERT)
            evidence = self._make(name, work, environment)
        if evidence:
            self._failures[name, environment.platform] = _Failure(time.time(), evidence)
            raise Fault(Reason.BUILD_FAILED, evidence)

    def _make(self, name: str, work: Assignment, environment: EnvironmentSpec) -> str:
        """Build or pull. Returns the evidence if that fails."""
        work.recorder.say(f"{'Pulling' if environment.image else 'Building'} the image {name}")
        output, deadline = Excerpt(0, 8_000), Deadline(work.limits.build_timeout_sec)

        def show(data: bytes) -> None:
            output.add(data)
            work.recorder.write(data)

        make = self._pull if environment.image else _build
        try:
            error = make(name, work, environment, deadline, show)
        except BrokenTask as broken:
            return str(broken)
        except OutOfTime:
            error = f"The image was not ready within {deadline.seconds:g} s."
        # A build also fails when the engine goes down under it, and that is no fault of the task.
        if error:
            with closing(self._engine.connect()) as connection:
                connection.api.ping()
        return last_lines(f"{output.text()}\n{error}") if error else ""

    def _pull(self, name: str, work: Assignment, environment: EnvironmentSpec, deadline: Deadline, show: _Show) -> str:
        with closing(self._engine.connect()) as connection:
            events = partial(connection.api.pull, name, platform=environment.platform or None, stream=True, decode=True)
            try:
                return interruptible(lambda: _follow(events, show), work.stop, deadline)
            finally:
                connection.abandon()


def _build(name: str, work: Assignment, environment: EnvironmentSpec, deadline: Deadline, show: _Show) -> str:
    """The docker command reads the context itself, so the image is the one that the task's author gets."""
    if (program := programs.buildkit()) is None:
        raise Fault(Reason.ENVIRONMENT_FAILED, programs.NO_BUILDKIT)
    context, dockerfile = _sources(work, environment)
    command = [*program, "--progress=plain", f"--tag={name}", f"--file={dockerfile}"]
    command += [f"--build-arg={key}={value}" for key, value in environment.build_args.items()]
    if environment.build_target:
        command.append(f"--target={environment.build_target}")
    if environment.platform:
        command.append(f"--platform={environment.platform}")
    code = programs.run([*command, str(context)], programs.engine_variables(), work.stop, deadline, show)
    return f"The build exited with {code}." if code else ""


def _sources(work: Assignment, environment: EnvironmentSpec) -> tuple[Path, Path]:
    """The context and the Dockerfile. They are read on this side, so no link may lead out of an untrusted task."""
    context = work.task_folder / environment.context
    dockerfile = context / environment.dockerfile
    for path in () if work.trusted else (dockerfile, context / ".dockerignore", f"{dockerfile}.dockerignore"):
        folders.inside(work.task_folder, os.path.relpath(path, work.task_folder))
    if not dockerfile.is_file():
        raise BrokenTask(os.path.relpath(dockerfile, work.task_folder), "is missing")
    if dockerfile.stat().st_size > folders.MAX_TEXT_BYTES:
        raise BrokenTask(dockerfile.name, f"is larger than {folders.MAX_TEXT_BYTES >> 20} MB")
    return context.resolve(), dockerfile.resolve()


def _inspect(connection: Connection, name: str, platform: str) -> dict[str, Any] | None:
    """None if the engine lacks the image, or has it only for another platform."""
    try:
        image = dict(connection.api.inspect_image(name))
    except ImageNotFound:
        return None
    wanted = {_ARCHITECTURES.get(part, part) for part in platform.lower().split("/")[:2] if part}
    return image if wanted <= {image["Os"], image["Architecture"]} else None


def _follow(events: Callable[[], Iterator[dict[str, Any]]], show: _Show) -> str:
    try:
        for event in events():
            if error := event.get("error") or event.get("errorDetail", {}).get("message"):
                return str(error)
            if "status" in event and not event.get("progressDetail"):
                show(f"{event.get('id', '')} {event['status']}\n".lstrip().encode(errors="replace"))
    except APIError as error:
        return explain(error)
    return ""
