import shlex
import shutil
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from evalsite.management.base import EvalsiteCommand
from trials.core.errors import InputError
from trials.datasets.versions import SCAFFOLD_FOLDER


class Command(EvalsiteCommand):
    help = "Start a task of your own."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        new = actions.add_parser("new", help="write a small working task to edit")
        new.add_argument("folder", metavar="FOLDER", type=Path, help="a new folder; its name is the task's")

    def handle(self, *args: Any, folder: Path, **options: Any) -> None:
        try:
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise InputError(f"{folder} exists and is not an empty folder. Nothing was written.")
            # The modes are not copied, since an installed package may be read-only.
            for file in filter(Path.is_file, SCAFFOLD_FOLDER.rglob("*")):
                copy = folder / file.relative_to(SCAFFOLD_FOLDER)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.touch(0o777 if copy.suffix == ".sh" else 0o666)
                shutil.copyfile(file, copy)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}.") from error
        self.stdout.write(
            f"Wrote a task in {folder}:\n"
            "  instruction.md   what the agent is asked\n"
            "  task.toml        labels, timeouts and limits\n"
            "  environment/     the container that it works in\n"
            "  solution/        your own solution, which the oracle runs\n"
            "  tests/           what decides the reward\n"
            f"Edit it, then: evalsite dataset check {shlex.quote(str(folder))}"
        )
