"""Names: those that people give, our own in an engine, and untrusted ones on their way to a terminal."""

import hashlib
from collections.abc import Sequence

from trials.core.errors import InputError

MAX_NAME_CHARS = 200


def checked_name(name: str, owner: str) -> str:
    name = name.strip()
    if not name or len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise InputError(f"{owner} needs a name of 1 to {MAX_NAME_CHARS} printable characters.")
    return name


def first_few(names: Sequence[object], count: int = 10) -> str:
    shown = ", ".join(map(str, names[:count]))
    return f"{shown} and {len(names) - count:,} more" if len(names) > count else shown


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or set its title."""
    return "".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in text)


def installation_label(token: str, database: str) -> str:
    """Marks what is ours in an engine. A copy of the data folder is another installation, with another label."""
    return hashlib.sha256(f"{token}{database}".encode()).hexdigest()[:12]
