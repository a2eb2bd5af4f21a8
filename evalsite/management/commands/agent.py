import textwrap
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from evalsite.management.base import EvalsiteCommand, system_user
from trials.agents import catalog, installed, saved
from trials.core import variables
from trials.core.errors import InputError
from trials.models import SavedAgent


class Command(EvalsiteCommand):
    help = "List the agents and their options, or save one of your own."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list all agents")
        actions.add_parser("show", help="list an agent's options").add_argument("name", metavar="NAME")
        add = actions.add_parser("save", help="save an agent, or a new version of one").add_argument
        add("name", metavar="NAME")
        add("--run", default="", metavar="COMMAND", help="it finds the task in $EVALSITE_INSTRUCTION")
        add("--goose", type=Path, metavar="FILE", help="instead of a command: your build of Goose, for Linux")
        add("--setup", default="", metavar="COMMAND", help="runs first, as root")
        many: dict[str, Any] = {"action": "append", "default": []}
        add("--files", **many, type=Path, metavar="PATH", help="a file, or a folder's content, for $EVALSITE_AGENT_DIR")
        add("--ae", **many, dest="pairs", metavar="VARIABLE=VALUE", help="write a key as 'NAME=${NAME}'")
        add("--version", dest="label", default="", metavar="VERSION", help="default: the next number")
        add = actions.add_parser("remove", help="remove a version that has no trials").add_argument
        add("name", metavar="NAME")
        add("label", metavar="VERSION")

    def _list(self, **_: Any) -> None:
        kinds = catalog.agents().values()
        for kind in kinds:
            if kind.group != installed.HARBOR_GROUP:
                self.say(f"{kind.name:12} {kind.summary}")
        bridged = ", ".join(kind.name for kind in kinds if kind.group == installed.HARBOR_GROUP)
        self.say(f"\n{textwrap.fill(f'Through Harbor: {bridged}', 100, break_on_hyphens=False)}")
        self.say("\nOr a Python class, as module:Class. `evalsite agent show NAME` lists an agent's options.")

    def _show(self, name: str, **_: Any) -> None:
        kind = catalog.find(name)
        self.say(f"{kind.name}: {kind.summary}\nModel: {kind.model}")
        for option in kind.options:
            choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
            default = "" if option.default is None else f" Default: {option.default}."
            self.say(f"  {option.name:24} {option.help}{choices}{default}")

    def _save(
        self, name: str, label: str, run: str, setup: str, pairs: list[str], files: list[Path], **options: Any
    ) -> None:
        content = saved.Content(run, setup, variables.parse_pairs(pairs, "--ae"), files, options["goose"])
        agent = saved.save(name, label, content, system_user())
        self.say(f"Saved {agent}. Run it with: evalsite run -d starter -a {agent.name}")

    def _remove(self, name: str, label: str, **_: Any) -> None:
        if not (agent := SavedAgent.objects.filter(name=name, version=label).first()):
            raise InputError(f"There is no saved agent {name} {label}.")
        saved.remove(agent)
        self.say(f"Removed {agent}.")
