"""The errors that are meant for people, and the exit codes of commands."""

from enum import IntEnum


class InputError(Exception):
    """What was asked cannot be done. The message is for the person who asked, and names the cause."""


class NotAllowed(InputError):
    """It could be done, but not in the role of the person who asked."""


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    CANNOT_JUDGE = 3
    INTERRUPTED = 130


def causes(error: BaseException | None) -> list[BaseException]:
    """The error, then what caused it, and so on. The last is the root cause."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def check_count(what: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{what} must be from {least} to {most:,}, not {value}.")
