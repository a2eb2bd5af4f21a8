"""Scripts that run inside sandboxes. Those for a task's own image need only bash and coreutils."""

import re
import shlex
from functools import cache
from importlib.resources import files


@cache
def source(file: str) -> str:
    """Comments are left out, because a task's `pgrep -f` could match their words."""
    return re.sub(r"(?m)^ *#.*\n", "", files(__name__).joinpath(file).read_text())


def script(name: str, *arguments: object) -> str:
    return f"set -- {shlex.join(map(str, arguments))}\n{source('processes.sh')}\n{source(f'{name}.sh')}"


class Report:
    """What a script printed. The first word of each line says what the rest of the line is about."""

    def __init__(self, output: str) -> None:
        self._lines = output.splitlines()
        # Each process has its session and its command line. The line is empty for a helper of ours.
        parts = (text.partition(" ") for text in self.about("process"))
        self.processes = [(int(session), line) for session, _, line in parts if session.isdecimal()]
        self.sessions = {session for session, _ in self.processes}

    def about(self, word: str) -> list[str]:
        return [line.removeprefix(f"{word} ") for line in self._lines if line.startswith(f"{word} ")]
