"""Reads `evalsite.env`. Any line may hold a key, so a message gives a line's number and never its text."""

import io
import re
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from dotenv.parser import Binding, parse_stream

NAME = "evalsite.env"
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MAX_BYTES = 1 << 20
_CURLY_QUOTES = tuple("“”„‘’")


def read(path: Path) -> dict[str, str]:
    """The file's variables, or none if there is no such file."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ImproperlyConfigured(f"{path} is larger than 1 MB.")
        text = data.decode("utf-8-sig")
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise ImproperlyConfigured(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ImproperlyConfigured(f"{path} cannot be read: {error.strerror}.") from None

    variables = {}
    for line in parse_stream(io.StringIO(text, newline=None)):
        if problem := _problem(line):
            raise ImproperlyConfigured(f"Line {_number(line)} of {path} {problem}.")
        if line.key:
            variables[line.key] = line.value or ""
    return variables


def _problem(line: Binding) -> str:
    if line.key is None and not line.error:  # The line is a comment.
        return ""
    if line.key is None or line.value is None or "\0" in line.value or not re.fullmatch(VARIABLE_NAME, line.key):
        return "cannot be read. Write NAME=VALUE, close any quote, and start a comment with #"
    if line.value.startswith(_CURLY_QUOTES):
        return "has a curly quote. Use straight quotes, or none"
    return ""


def _number(line: Binding) -> int:
    """The parser counts the blank lines before a line as its start."""
    text = line.original.string
    return line.original.line + text.removesuffix(text.lstrip()).count("\n")
