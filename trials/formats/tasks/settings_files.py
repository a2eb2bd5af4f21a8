"""Reads a task's TOML and YAML files within limits. Each error names the file and the cause."""

import re
import tomllib
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from trials.formats import folders
from trials.formats.tasks.spec import BrokenTask

Shape = TypeVar("Shape")

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # A value counts again for each alias of it.
MAX_DEPTH = 50
MAX_DIGITS = 500

# tomllib's time and memory grow with the square of a key's parts, so such a key has to be found before it is parsed.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:{_KEY_PART}){{{MAX_DEPTH}}}")
_SMALLEST_TOO_LONG = 10**MAX_DIGITS
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_TOO_DEEP = f"nests too deeply: the limit is {MAX_DEPTH} levels"
_TOO_LONG = f"has a number of more than {MAX_DIGITS} digits; put it in quotes"
_TOO_MANY = f"holds more than {MAX_VALUES:,} values"


class Section(BaseModel):
    # Real files carry many keys that we have no use for, and write `user = 1000` and `PORT = 80` as numbers.
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, allow_inf_nan=False)


def read_toml(root: Path, file: str) -> dict[str, Any]:
    text = folders.read_text(root, file, MAX_BYTES)
    if text.count(".") > MAX_VALUES:  # Each dot in a key makes a table.
        raise BrokenTask(file, _TOO_MANY)
    if _DEEP_KEY.search(text):
        raise BrokenTask(file, _TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BrokenTask(file, f"is not valid TOML: {error}{_no_break_space_hint(text)}") from error
    except ValueError as error:  # Python refuses to convert a number with thousands of digits.
        raise BrokenTask(file, _TOO_LONG) from error
    except RecursionError as error:
        raise BrokenTask(file, _TOO_DEEP) from error
    _check_limits(document, file)
    return document


def read_yaml(root: Path, file: str) -> Any:
    text = folders.read_text(root, file, MAX_BYTES)
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            raise BrokenTask(file, "is empty")
        _check_limits(node, file)
        return loader.construct_document(node)
    # PyYAML lets the last three through for a value that does not fit its tag, such as `!!bool maybe`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        cause = " ".join(line.strip() for line in str(error).replace('in "<unicode string>", ', "at ").splitlines())
        raise BrokenTask(file, f"is not valid YAML: {cause[:400]}{_no_break_space_hint(text)}") from error
    except RecursionError as error:
        raise BrokenTask(file, _TOO_DEEP) from error


def _check_limits(document: dict[str, Any] | yaml.Node, file: str) -> None:
    """YAML is checked as nodes, because expanding its aliases or converting its numbers may take very long."""
    waiting: list[tuple[Any, int]] = [(document, 0)]
    count = 0
    while waiting:
        value, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise BrokenTask(file, _TOO_DEEP)
        if _is_too_long(value):
            raise BrokenTask(file, _TOO_LONG)
        parts = _parts(value)
        if (count := count + len(parts)) > MAX_VALUES:
            raise BrokenTask(file, _TOO_MANY)
        waiting += ((part, depth + 1) for part in parts)


def _is_too_long(value: Any) -> bool:
    if isinstance(value, yaml.ScalarNode):
        return value.tag in _NUMBER_TAGS and len(value.value) > MAX_DIGITS
    return isinstance(value, int) and abs(value) >= _SMALLEST_TOO_LONG


def _parts(value: Any) -> list[Any]:
    if isinstance(value, yaml.MappingNode):
        return list(chain.from_iterable(value.value))
    if isinstance(value, yaml.SequenceNode):
        return list(value.value)
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def checked(shape: type[Shape], data: Any, file: str) -> Shape:
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        raise BrokenTask(file, "; ".join(map(_wording, error.errors()[:3]))) from error


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def labels(fields: dict[str, Any]) -> dict[str, Any]:
    """A task's category, difficulty, suite and tags, from its metadata."""
    fields = {str(key).lower(): value for key, value in fields.items()}
    tags = fields.get("tags")
    items = tags if isinstance(tags, list) else re.split("[,;]", _label(tags))
    single = {name: _label(fields.get(name)) for name in ("category", "difficulty", "suite")}
    return {**single, "tags": list(dict.fromkeys(filter(None, map(_label, items))))}


def _label(value: Any) -> str:
    return "" if value is None else str(value).strip().replace("\0", "")[:200]


def _no_break_space_hint(text: str) -> str:
    """Text pasted from a web page often has one, and it looks like a plain space."""
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    return f". Line {len(f'{before}.'.splitlines())} has a no-break space; type a plain one" if found else ""


def _wording(fault: ErrorDetails) -> str:
    cause = "must hold keys with values" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), cause.removeprefix("Value error, ")]))


class _Loader(yaml.SafeLoader):
    """Also accepts Compose's tags `!override` and `!reset`."""


def _untagged(loader: _Loader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor("!override", _untagged)
_Loader.add_constructor("!reset", lambda loader, node: None)
