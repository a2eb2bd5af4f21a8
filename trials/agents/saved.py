"""A user's own agent, saved under a name: a command with its set-up, files and variables, or a build of Goose."""

import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q

from trials.agents import installed
from trials.agents.kinds import AgentKind, Option
from trials.core import variables
from trials.core.errors import InputError
from trials.core.masking import looks_like_secret
from trials.events import activity
from trials.formats import folders
from trials.formats.tasks.spec import BrokenTask
from trials.models import Entry, SavedAgent
from trials.storage import task_files

GOOSE_FILE = "goose"
MAX_SCRIPT_CHARS = 30_000
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}")
_CONTENT = ("base", "run", "setup", "variables", "files_digest")


@dataclass(frozen=True)
class Content:
    run: str = ""
    setup: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[Path] = ()
    goose: Path | None = None
    files_like: SavedAgent | None = None  # Without files of its own, it keeps this version's.


def save(name: str, version: str, content: Content, by: str = "") -> SavedAgent:
    """Without a version, changed content gets the next number, and unchanged content keeps the one it has."""
    kept = None if content.files or content.goose else content.files_like
    agent = SavedAgent(
        name=name.strip(),
        version=version.strip(),
        base="goose" if content.goose or (kept and kept.base == "goose") else "command",
        run=content.run.replace("\r\n", "\n").strip(),
        setup=content.setup.replace("\r\n", "\n").strip(),
        variables=dict(content.variables),
        saved_by=by,
    )
    _check(agent)
    stored = (kept.files_digest, kept.file_count) if kept else _store(content.files, content.goose)
    agent.files_digest, agent.file_count = stored
    earlier = {row.version: row for row in SavedAgent.objects.filter(name=agent.name)}
    newest = next(iter(earlier.values()), None)
    rival = earlier.get(agent.version) if agent.version else newest
    if rival and _content(rival) == _content(agent):
        return rival
    agent.version = agent.version or next(str(n) for n in count(len(earlier) + 1) if str(n) not in earlier)
    try:
        with transaction.atomic():
            agent.save()
    except IntegrityError:
        raise InputError(f"{agent} exists, with other content. Give this one a new version.") from None
    activity.record("saved", f"agent {agent}")
    return agent


def remove(agent: SavedAgent) -> None:
    entries = Entry.objects.filter(
        Q(trials__isnull=False) | Q(merged_trials__isnull=False), agent=agent.name
    ).distinct()
    if any(entry.options.get("version") == agent.version for entry in entries):
        raise InputError(f"{agent} has trials, which could no longer be explained or run again. It stays.")
    activity.record("removed", f"agent {agent}")
    agent.delete()


def kinds(name: str | None = None) -> dict[str, AgentKind]:
    if name is not None and not _NAME.fullmatch(name):
        return {}
    versions: dict[str, list[SavedAgent]] = {}
    for agent in SavedAgent.objects.all() if name is None else SavedAgent.objects.filter(name=name):
        versions.setdefault(agent.name, []).append(agent)
    return {name: _kind(rows) for name, rows in versions.items()}


def recorded(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The saved agent behind an entry, if there is one, for a worker to use and an attempt to keep."""
    if "version" not in options or installed.lookup(name):
        return {}
    content = SavedAgent.objects.filter(name=name, version=options["version"]).values(*_CONTENT).first()
    return {"saved_agent": content} if content else {}


def _kind(versions: list[SavedAgent]) -> AgentKind:
    newest = versions[0]
    labels = tuple(agent.version for agent in versions)
    version = Option("version", str, "Which saved version to run.", newest.version, choices=labels, pinned=True)
    if newest.base == "goose":
        kind = replace(installed.GOOSE, summary="Your own build of Goose.")
    else:
        kind = replace(installed.COMMAND, summary=f"Runs {textwrap.shorten(newest.run, 200)}", options=())
    options = (version, *(option for option in kind.options if option.name != "version"))
    return replace(kind, name=newest.name, options=options, group="Your own")


def _content(agent: SavedAgent) -> list[object]:
    return [getattr(agent, name) for name in _CONTENT]


def _check(agent: SavedAgent) -> None:
    for what, text in (("name", agent.name), ("version", agent.version or "1")):
        if not _NAME.fullmatch(text):
            raise InputError(f"An agent's {what} is up to 100 letters, digits and . _ + -, not {text!r}.")
    if installed.lookup(agent.name):
        raise InputError(f"There is an agent named {agent.name} already. Choose another name.")
    if bool(agent.run) == (agent.base == "goose"):
        raise InputError("Give either the command that runs the agent, or a build of Goose.")
    if SavedAgent.objects.filter(name=agent.name).exclude(base=agent.base).exists():
        raise InputError(f"{agent.name} is another kind of agent. Choose another name.")
    for script in (agent.run, agent.setup):
        if len(script) > MAX_SCRIPT_CHARS or "\0" in script:
            raise InputError(
                f"A script is text of {MAX_SCRIPT_CHARS:,} characters at most. Add a longer one as a file."
            )
        if looks_like_secret(script):
            raise InputError("The script holds a key, and it would be stored. Read the key from a variable.")
    if keys := list(variables.split_secrets(agent.variables)[1]):
        raise InputError(
            f"{keys[0]} holds a key, and keys are never stored. "
            f"Set it where the worker starts, and write {keys[0]}=${{{keys[0]}}} here."
        )


def _store(files: Sequence[Path], goose: Path | None) -> tuple[str, int]:
    if not files and not goose:
        return "", 0
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        try:
            for path in files:
                if path.is_dir():
                    folders.entries(path)  # This refuses a folder that is too big before it is copied.
                    shutil.copytree(path, folder, symlinks=True, ignore=_left_out, dirs_exist_ok=True)
                else:
                    shutil.copy(path, folder)
            if goose:
                _copy_program(goose, folder / GOOSE_FILE)
            digest = folders.digest(folder)
        except (OSError, BrokenTask) as error:
            raise InputError(f"The agent's files cannot be read: {error}") from None
        task_files.store(folder, digest)
        return digest, sum(not path.is_dir() for path in folders.entries(folder))


def _left_out(folder: str, names: list[str]) -> set[str]:
    """A .env file holds keys. The others would make a new version of an agent that has not changed."""
    return {".env", ".git", ".venv", "__pycache__"}.intersection(names)


def _copy_program(source: Path, target: Path) -> None:
    with source.open("rb") as program:
        if program.read(4) != b"\x7fELF":
            raise InputError(f"{source.name} is not a Linux program. Goose runs in the container: build it for Linux.")
    shutil.copyfile(source, target)
    target.chmod(0o755)
