"""What a job takes from the place where its command is typed: an agent's code, files for it, and variables."""

import os
from collections.abc import Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Protocol

from django.conf import settings

from trials.agents import installed
from trials.core import agent_names, providers, variables
from trials.formats.agents import agent_code, option_files


class AnyEntry(Protocol):
    """An entry as it is asked for, planned or stored."""

    @property
    def agent(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def options(self) -> Mapping[str, Any]: ...


def offer_files(entries: Iterable[AnyEntry]) -> bool:
    """Let this process's own worker read the entries' code and files. Returns whether any of them are here."""
    if named := files_for(entries):
        settings.AGENT_FOLDERS = [*settings.AGENT_FOLDERS, *named.values(), Path.cwd()]
    return bool(named)


def files_for(entries: Iterable[AnyEntry]) -> dict[str, Path]:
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


def variables_for(needs: Iterable[list[str]], entries: Iterable[AnyEntry], read: Iterable[str]) -> dict[str, str]:
    """This shell's variables that a job would use, each with the need that only a worker with its value meets.

    `read` names those that the job reads but can do without.
    """
    names = {need.partition("=")[0] for choices in needs for need in choices}
    names |= {name for entry in entries if entry.model for name in providers.variables(entry.model)}
    names |= offered().keys() & set(read)
    return {name: variables.need_for(name, value) for name in sorted(names) if (value := os.environ.get(name))}


def offered() -> dict[str, str]:
    """The variables that a worker which started here would let a job read."""
    return variables.offered(os.environ, settings.ALLOWED_TASK_VARIABLES)
