"""Keeps the processes of `evalsite serve` running, and stops them together."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from evalsite.server import lifeline

_SHORTEST_LIFE_SEC = 3
_STOP_PATIENCE_SEC = 40


@dataclass
class Child:
    name: str
    arguments: list[str]
    env: Mapping[str, str] = field(default_factory=dict)

    def start(self) -> None:
        self._started_at = time.monotonic()
        self.process = subprocess.Popen(
            # -P keeps Python from importing a user's folder named `trials` or `evalsite` in the current directory.
            [sys.executable, "-P", "-m", *self.arguments],
            stdin=subprocess.PIPE,
            env={**os.environ, **self.env, lifeline.VARIABLE: "1"},
            start_new_session=True,  # Ctrl-C then reaches only the supervisor, which ends its children in order.
        )

    def revive(self) -> None:
        if self.process.poll() is not None and time.monotonic() - self._started_at > _SHORTEST_LIFE_SEC:
            print(f"The {self.name} ended with status {self.process.returncode}; starting it again.", file=sys.stderr)
            self.ask_to_stop()
            self.start()

    def ask_to_stop(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()

    def wait(self) -> None:
        try:
            self.process.wait(_STOP_PATIENCE_SEC)
        except subprocess.TimeoutExpired:
            self.process.kill()
