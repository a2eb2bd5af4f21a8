"""Lets a child of `evalsite serve` end with its parent, even if that is killed outright."""

import os
import sys
import threading
from collections.abc import Callable

VARIABLE = "EVALSITE_SUPERVISED"


def when_parent_ends(action: Callable[[], None]) -> bool:
    """The parent holds our standard input open until it ends. Returns whether this process has such a parent."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        action()

    if supervised := bool(os.environ.pop(VARIABLE, None)):
        threading.Thread(target=watch, name="lifeline", daemon=True).start()
    return supervised
