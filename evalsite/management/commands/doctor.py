import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from evalsite.management.base import EvalsiteCommand
from evalsite.server import doctor
from evalsite.server.doctor import NOTE, OK, PROBLEM, Finding
from trials.core.errors import Exit
from trials.models import Installation
from trials.runner.docker import programs
from trials.runner.docker.engine import ENGINE_ERRORS, Engine, explain
from trials.worker.service import WorkerService

_STARTER_IMAGE = "debian:bookworm-slim"


class Command(EvalsiteCommand):
    help = "Check this installation. It exits 3 if something would stop trials from running."

    def handle(self, *args: Any, **options: Any) -> None:
        service = WorkerService()
        findings = [*doctor.findings(service.variables), *_engine(service), *_programs()]
        for mark, text in findings:
            self.stdout.write(f"{mark:8}{text}")
        if any(mark == PROBLEM for mark, _ in findings):
            sys.exit(Exit.CANNOT_JUDGE)


def _engine(service: WorkerService) -> Iterator[Finding]:
    report = service.janitor.report
    if report["blocked_because"]:
        yield PROBLEM, report["blocked_because"]
    if not report["engine_version"]:
        return
    room = f"{report['cpus']} CPUs, {report['memory_mb']:,} MB of memory and {report['free_disk_mb']:,} MB of free disk"
    yield OK, f"Docker {report['engine_version']} answers, with {room}"
    try:
        with closing(Engine(Installation.get().label).connect()) as engine:
            if engine.api.images(_STARTER_IMAGE):
                yield OK, f"The starter dataset's image, {_STARTER_IMAGE}, is there"
            else:
                yield NOTE, f"The starter dataset's first run will pull {_STARTER_IMAGE}"
    except ENGINE_ERRORS as error:
        yield PROBLEM, f"The engine cannot list its images: {explain(error)}"


def _programs() -> Iterator[Finding]:
    builder = programs.buildkit()
    yield (OK, f"{builder[0]} builds images with BuildKit") if builder else (PROBLEM, programs.NO_BUILDKIT)
    if programs.compose():
        yield OK, "Docker Compose is installed"
    else:
        yield NOTE, f"Tasks with several services cannot run. {programs.HOW_TO_GET_COMPOSE}"
