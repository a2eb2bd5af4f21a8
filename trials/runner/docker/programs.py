"""Finds and runs Docker's own programs, which build images and start Compose projects."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, OutOfTime, interruptible
from trials.runner.output import Excerpt

HOW_TO_GET_COMPOSE = (
    "Install Docker Compose on the worker: the package docker-compose on Debian, docker-compose-v2 on Ubuntu, or see "
    "https://docs.docker.com/compose/install/."
)
NO_BUILDKIT = (
    "This worker cannot build images. It needs the docker command and, from version 23 of that, its buildx plugin. "
    "Install the package docker-buildx on Debian or Ubuntu, or docker-buildx-plugin from Docker's own repository; "
    "see https://docs.docker.com/go/buildx/."
)
_PROBE_TIMEOUT_SEC = 60
# Only programs that were found are remembered, so that one that is installed later needs no restart.
_found: dict[str, list[str]] = {}


def own_variables() -> dict[str, str]:
    """Give only what these programs need in order to start, because a Compose file can read any of it."""
    config = os.environ.get("DOCKER_CONFIG") or str(Path.home() / ".docker")
    return {"PATH": os.environ.get("PATH", os.defpath), "DOCKER_CONFIG": config, "LC_ALL": "C.UTF-8"}


def engine_variables() -> dict[str, str]:
    """Give what they need to reach the engine and the user's registries, and to build with BuildKit."""
    variables = _client_variables()
    if program := buildkit():
        # Compose 1 builds with the first docker command that it finds.
        variables["PATH"] = os.pathsep.join([str(Path(program[0]).parent), variables["PATH"]])
    return variables


def _client_variables() -> dict[str, str]:
    needed = ("DOCKER_", "HOME", "SSH_AUTH_SOCK", "XDG_", "DBUS_")
    users = {name: value for name, value in os.environ.items() if name.startswith(needed)}
    # Buildx would run git in the build context, where a task's own .git/config could name programs to start.
    return own_variables() | users | {"DOCKER_BUILDKIT": "1", "BUILDX_GIT_INFO": "false"}


def compose() -> list[str] | None:
    candidates = [[program, "compose"] for program in _on_path("docker")] + [[p] for p in _on_path("docker-compose")]
    return _first("compose", candidates, ["version"], "compose")


def buildkit() -> list[str] | None:
    """Up to version 22 the docker command had BuildKit built in. Later ones need buildx."""
    return _first("buildkit", [[program, "build"] for program in _on_path("docker")], ["--help"], "--progress")


def run(
    command: Sequence[str],
    env: Mapping[str, str],
    work: Assignment,
    deadline: Deadline,
    stdin: bytes = b"",
    stdout: IO[bytes] | None = None,
) -> tuple[int | None, str]:
    """Log a program's output. Returns its exit code, which is None after a timeout, and the end of that output."""
    output = Excerpt(0, 8_000, work.recorder.write)

    def follow() -> int:
        pipe = process.stderr or process.stdout
        assert pipe
        with pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                output.add(data)
        return process.wait()

    # BuildKit caches a build context under the folder's name and an id from BUILDX_CONFIG, and takes files of the same
    # size and time as unchanged. Every task's folder is `environment`, so a shared id would mix tasks' files.
    with TemporaryDirectory(prefix="evalsite-buildx-", ignore_cleanup_errors=True) as state, TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            command,
            env={**env, "BUILDX_CONFIG": state},
            cwd="/",
            stdin=given,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
            process_group=0,
        )
        try:
            return interruptible(follow, work.stop, deadline), output.text()
        except OutOfTime:
            return None, output.text()
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # A plugin runs as a child of the docker command.
                process.wait()


def _first(name: str, candidates: list[list[str]], probe: list[str], sign: str) -> list[str] | None:
    env = _client_variables()
    for command in candidates if name not in _found else ():
        with suppress(OSError, subprocess.TimeoutExpired):
            said = subprocess.run([*command, *probe], env=env, capture_output=True, timeout=_PROBE_TIMEOUT_SEC)
            if said.returncode == 0 and sign.encode() in said.stdout.lower():
                _found[name] = command
                break
    return _found.get(name)


def _on_path(name: str) -> Iterator[str]:
    return filter(None, (shutil.which(name, path=folder) for folder in os.get_exec_path()))
