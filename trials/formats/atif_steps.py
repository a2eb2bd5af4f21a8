"""ATIF steps as a page shows them. Imported ones may hold anything, so no field's type is taken on trust."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from trials.core.figures import counted
from trials.formats.atif import as_object, usage_in

FOLD_LINES = 12
FOLD_CHARS = 1_500
MAX_CHARS = 20_000
MAX_BLOCKS = 40
_COMMAND_ARGUMENTS = ("command", "cmd", "keystrokes")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


@dataclass(frozen=True)
class Block:
    kind: str  # "message", "reasoning", "call" or "output".
    text: str
    label: str = ""

    @property
    def head(self) -> str:
        return "".join(self.text[:FOLD_CHARS].splitlines(keepends=True)[:FOLD_LINES])

    @property
    def rest(self) -> str:
        return self.text[len(self.head) : MAX_CHARS]

    @property
    def folded(self) -> str:
        """How much is behind the fold, in words."""
        lines = self.rest.count("\n") + 1
        return counted(lines, "more line") if lines > 1 else counted(len(self.rest), "more character")

    @property
    def cut(self) -> bool:
        return len(self.text) > MAX_CHARS


@dataclass(frozen=True)
class ShownStep:
    number: int
    source: str
    model: str
    seconds: float | None  # The time since the step before.
    input_tokens: float | None
    output_tokens: float | None
    cost_usd: float | None
    blocks: list[Block]
    cut: bool


def shown_steps(steps: Sequence[tuple[int, Any]], before: Any = None) -> list[ShownStep]:
    """`before` is the step that precedes these, which gives the first one its duration."""
    shown, last_time = [], _time(before)
    for number, data in steps:
        step = as_object(data)
        usage, time, blocks = usage_in(step.get("metrics")), _time(step), blocks_of(data)
        shown.append(
            ShownStep(
                number,
                source=as_text(step.get("source"))[:40] or "step",
                model=as_text(step.get("model_name"))[:100],
                seconds=(time - last_time).total_seconds() if time and last_time and time >= last_time else None,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cost_usd=usage.cost_usd,
                blocks=blocks[:MAX_BLOCKS],
                cut=len(blocks) > MAX_BLOCKS or any(block.cut for block in blocks),
            )
        )
        last_time = time
    return shown


def as_text(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return without_escapes(text).encode(errors="replace").decode().strip("\n")


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def blocks_of(data: Any) -> list[Block]:
    step = data if isinstance(data, dict) else {"message": data}
    observation = step.get("observation")
    results = observation.get("results", observation) if isinstance(observation, dict) else observation
    blocks = [
        Block("reasoning", _content(step.get("reasoning_content")), "Reasoning"),
        Block("message", _content(step.get("message"))),
        *map(_call, _items(step.get("tool_calls"))),
        *(Block("output", _result(result)) for result in _items(results)),
    ]
    return [block for block in blocks if block.text.strip() or block.kind == "call"]


def _call(call: Any) -> Block:
    if not isinstance(call, dict):
        return Block("call", as_text(call))
    arguments, label = call.get("arguments"), as_text(call.get("function_name"))[:100]
    for name in _COMMAND_ARGUMENTS:
        if isinstance(command := as_object(arguments).get(name), str):
            others = ", ".join(f"{key}={value}" for key, value in as_object(arguments).items() if key != name)
            if len(others) <= 100:
                return Block("call", as_text(command), as_text(f"{label} {others}").strip())
    return Block("call", as_text(arguments or None), label)


def _result(result: Any) -> str:
    if not isinstance(result, dict):
        return _content(result)
    others = {key: value for key, value in result.items() if value and key != "source_call_id"}
    return _content(result["content"]) if result.get("content") is not None else as_text(others or None)


def _content(content: Any) -> str:
    """Text, or the list of text, image and audio parts that ATIF allows from v1.6."""
    return "\n".join(map(_part, _items(content)))


def _part(part: Any) -> str:
    fields = as_object(part)
    if fields.get("type") in ("image", "audio"):
        return f"[{fields['type']}: {as_text(as_object(fields.get('source')).get('path'))[:200]}]"
    return as_text(fields.get("text", part))


def _time(step: Any) -> datetime | None:
    try:
        time = datetime.fromisoformat(as_object(step).get("timestamp", ""))
    except (TypeError, ValueError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _items(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
