"""Scripts that run inside containers. Those for a task's own need only bash and coreutils."""

import re
import shlex
from functools import cache
from importlib.resources import files


@cache
def source(file: str) -> str:
    """Without its comments, in whose words a task's `pgrep -f` could find what it looks for."""
    return re.sub(r"(?m)^ *#.*\n", "", files(__name__).joinpath(file).read_text())


def script(name: str, *arguments: object) -> str:
    return f"set -- {shlex.join(map(str, arguments))}\n{source('processes.sh')}\n{source(f'{name}.sh')}"
