"""What lies where a command is typed: an agent's code, files for it, and variables. Other workers may have others."""

import os
from collections.abc import Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Protocol

from django.conf import settings

from trials.agents import installed
from trials.core import agent_names, providers, variables
from trials.formats.agents import agent_code, option_files
from trials.models import Worker


class NamesAnAgent(Protocol):
    @property
    def agent(self) -> str: ...

    @property
    def options(self) -> Mapping[str, Any]: ...


def adopt(entries: Iterable[NamesAnAgent]) -> bool:
    """Let this process's own worker use what the entries name here. False if they name nothing here."""
    if named := named_here(entries):
        settings.AGENT_FOLDERS = [*settings.AGENT_FOLDERS, *named.values(), Path.cwd()]
    return bool(named)


def named_here(entries: Iterable[NamesAnAgent]) -> dict[str, Path]:
    """The places of the entries' code and files on this machine, by the text that names each."""
    here, named = Path.cwd(), {}
    search = [str(here), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    for entry in entries:
        kind = installed.lookup(entry.agent)
        if not kind or not kind.takes_other_options:
            continue
        if (path := agent_names.class_path(entry.agent)) and PathFinder.find_spec(agent_code.top_name(path), search):
            named[entry.agent] = here
        named |= {text: file.resolve() for text, file in option_files.named(entry.agent, entry.options, [here]).items()}
        for name, value in entry.options.items():
            if option_files.names_a_file(name) and os.path.exists(path := os.path.expanduser(str(value))):  # noqa: PTH110, PTH111
                named[str(value)] = Path(path).resolve()
    return named


def set_here(needs: Iterable[list[str]], models: Iterable[str], read: Iterable[str] = ()) -> list[str]:
    """The variables of this shell that a job would use. `read` are those that it reads but can do without."""
    names = {need.partition("=")[0] for choices in needs for need in choices}
    names |= {name for model in models if model for name in providers.variables(model)}
    names |= variables.offered(os.environ, settings.ALLOWED_TASK_VARIABLES).keys() & set(read)
    return sorted(name for name in names if os.environ.get(name))


def differing(names: Iterable[str], workers: Iterable[Worker]) -> list[str]:
    """Those of this shell's variables that any of these workers lacks, or holds with another value."""
    held = [worker.fingerprints for worker in workers]
    return [
        name for name in names if any(one.get(name) != variables.fingerprint(name, os.environ[name]) for one in held)
    ]
