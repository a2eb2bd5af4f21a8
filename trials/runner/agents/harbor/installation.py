"""Harbor's own Python environment. It needs a newer Python than we do, and other versions of our libraries."""

import ast
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from uv import find_uv_bin

from trials.core.agent_names import HARBOR_VERSION
from trials.core.faults.fault_patterns import last_lines
from trials.core.masking import mask_shapes
from trials.core.outcomes import Reason
from trials.runner.agents import fetching
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault, interruptible

# Harbor and litellm would otherwise report home, fetch a price list, and read a stray .env file.
OFFLINE = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "PYTHON_DOTENV_DISABLED": "1",
}
_NEW_ENOUGH = "import sys; assert sys.version_info >= (3, 12)"
_HAS_HARBOR = f"from importlib.metadata import version; assert version('harbor') == {HARBOR_VERSION!r}"
_NO_PYTHON = (
    "Harbor's agents need Python 3.12 or newer on the worker, and {}. Install one, for example with "
    "`uv python install 3.12`, or name one in EVALSITE_HARBOR_PYTHON. The other agents work without it."
)
_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}


def python_for(work: Assignment) -> str:
    """A Python that has the pinned Harbor."""
    named = os.path.expanduser(work.agent_config.harbor_python)  # noqa: PTH111 - it may be a bare command
    if named and _passes(named, _HAS_HARBOR):
        return named
    if named and not _passes(named, _NEW_ENOUGH):
        raise Fault(Reason.AGENT_SETUP_FAILED, _NO_PYTHON.format(f"{named} is not one"))
    folder = work.agent_config.cache / f"harbor-{HARBOR_VERSION}"
    python, ready = str(folder / "bin/python"), work.agent_config.cache / f"{folder.name}.ready"
    if not Path(python).exists():  # as after the Python that it was made from is removed
        ready.unlink(missing_ok=True)

    def install(deadline: Deadline) -> None:
        base = named or next((found for found in _pythons() if _passes(found, _NEW_ENOUGH)), None)
        if base is None:
            raise Fault(Reason.AGENT_SETUP_FAILED, _NO_PYTHON.format("it has none"))
        shutil.rmtree(folder, ignore_errors=True)
        _run(work, deadline, find_uv_bin(), "venv", "--quiet", "--no-project", "--python", base, str(folder))
        _run(work, deadline, find_uv_bin(), "pip", "install", "--python", python, f"harbor=={HARBOR_VERSION}")
        work.recorder.say("Compiling it")  # once, and not in each attempt that waits
        _run(work, deadline, python, "-I", "-c", "import harbor.agents.factory, harbor.agents.terminus_2")
        ready.touch()

    fetching.once(work, ready, f"Harbor {HARBOR_VERSION}, about 400 MB", install)
    return python


def _pythons() -> Iterator[str]:
    yield sys.executable
    yield from filter(None, map(shutil.which, ("python3.12", "python3.13", "python3.14", "python3")))
    # pyenv's shims run only the versions that are selected.
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    yield from map(str, sorted(pyenv.glob("versions/3.1[2-9]*/bin/python")))
    find = [find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", ">=3.12"]
    yield from subprocess.run(find, capture_output=True, text=True).stdout.splitlines()


def _passes(python: str, code: str) -> bool:
    try:
        return subprocess.run([python, "-I", "-c", code], capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _pip_settings() -> dict[str, str]:
    """uv installs in a tenth of pip's time, but does not read where the user told pip to look."""
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    listed = dict(line.partition("=")[::2] for line in listing.splitlines())
    settings = {"UV_INDEX_STRATEGY": "unsafe-best-match"}  # as pip does
    for section in ("global", "install", ":env:"):
        for option, name in _UV_NAMES.items():
            if text := listed.get(f"{section}.{option}"):
                settings[name] = ("," if option == "find-links" else " ").join(ast.literal_eval(text).split())
    return settings


def _run(work: Assignment, deadline: Deadline, *command: str) -> None:
    env = (_pip_settings() if "pip" in command else {}) | dict(os.environ) | OFFLINE
    lines: list[str] = []

    def show(output: IO[str]) -> None:
        for line in map(mask_shapes, output):
            lines.append(line)
            if not line.startswith(" + "):  # one for each of a hundred packages
                work.recorder.write(line.encode())

    with subprocess.Popen(
        command,
        env=env,
        cwd=work.agent_config.cache,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        reader = threading.Thread(target=show, args=[process.stdout], daemon=True)
        reader.start()
        try:
            interruptible(process.wait, work.stop, deadline)
        finally:
            process.kill()
            reader.join(5)
    if process.returncode:
        advice = f"Or install harbor=={HARBOR_VERSION} yourself, and name that Python in EVALSITE_HARBOR_PYTHON."
        evidence = f"Harbor could not be installed.\n{last_lines(''.join(lines))}\nCheck pip's settings. {advice}"
        raise Fault(Reason.AGENT_SETUP_FAILED, evidence)
