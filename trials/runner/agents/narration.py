"""Writes what an agent does into the live log, in the same style for all agents."""

import json
import re
from typing import Any

from trials.formats.atif import text_of
from trials.runner.recorder import COMMAND, PLAIN, Recorder

_BLANK_ROWS = re.compile(r"\n{3,}")  # A captured screen is mostly blank rows.


def tell_step(recorder: Recorder, step: dict[str, Any]) -> None:
    if step.get("source") != "agent":
        return
    if message := text_of(step.get("message")):
        recorder.say(message, PLAIN)
    for call in step.get("tool_calls") or ():
        tell_call(recorder, call)
    for result in (step.get("observation") or {}).get("results", ()):
        tell_output(recorder, text_of(result.get("content")))


def tell_call(recorder: Recorder, call: dict[str, Any]) -> None:
    arguments = call["arguments"]
    command = arguments.get("command", arguments.get("keystrokes"))
    if isinstance(command, str):
        recorder.say(f"$ {command.rstrip()}", COMMAND)
    else:
        recorder.say(f"{call['function_name']} {json.dumps(arguments, ensure_ascii=False)}", COMMAND)


def tell_output(recorder: Recorder, text: str) -> None:
    if text.strip():
        shown = _BLANK_ROWS.sub("\n\n", text.rstrip())
        recorder.write(f"{shown}\n".encode(errors="replace"))
