import sys
from typing import Any

from evalsite.management.base import EvalsiteCommand
from evalsite.server import doctor
from evalsite.server.doctor import PROBLEM
from trials.core.errors import Exit
from trials.worker.service import WorkerService


class Command(EvalsiteCommand):
    help = "Check this installation. It exits 3 if something would stop trials from running."

    def handle(self, *args: Any, **options: Any) -> None:
        service = WorkerService()
        findings = [*doctor.findings(service.keyring.values), *service.health.findings()]
        for mark, text in findings:
            self.stdout.write(f"{mark:8}{text}")
        if any(mark == PROBLEM for mark, _ in findings):
            sys.exit(Exit.CANNOT_JUDGE)
