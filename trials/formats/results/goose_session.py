"""A Goose session, one JSON message a line, as ATIF steps and as a log."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trials.core.faults.agent_endings import fault_in_goose_notice
from trials.core.faults.provider_faults import ProviderFault
from trials.core.outcomes import Reason
from trials.formats.results import atif
from trials.formats.results.folders import Unreadable, parse_json, read_bytes
from trials.formats.results.found import Notes


def steps(path: Path, notes: Notes) -> list[atif.Step]:
    found: list[atif.Step] = []
    try:
        lines = read_bytes(path).splitlines()
    except Unreadable as error:
        notes.unreadable(error.path, error.cause)
        return found
    for number, line in enumerate(lines, 1):
        try:
            message = parse_json(line, path) if line.strip() else None
        except Unreadable as error:
            notes.unreadable(path, f"line {number}: {error.cause}")
            continue
        # The first line describes the session, and has no role.
        if isinstance(message, dict) and "role" in message:
            _add(message, found)
    return found


def transcript(found: list[atif.Step]) -> str:
    lines = []
    for step in found:
        lines.append(f"\x1b[1m{step['source']}:\x1b[0m {step['message']}")
        lines += [f"> {call['function_name']} {json.dumps(call['arguments'])}" for call in step.get("tool_calls", [])]
        lines += [result["content"] for result in step.get("observation", {}).get("results", [])]
    return "".join(f"{line}\n" for line in lines)


def own_last_words(found: list[atif.Step]) -> str:
    """What the assistant said last, unless Goose marks it as the model's. Goose's notices come as the assistant's."""
    last = found[-1] if found else {}
    is_own = last.get("source") == "agent" and not last.get("extra", {}).get("of_model")
    return last["message"] if is_own else ""


def ending_fault(found: list[atif.Step]) -> ProviderFault | None:
    marks = found[-1].get("extra", {}) if found else {}
    if marks.get("cut_at_token_limit"):
        return ProviderFault(Reason.AGENT_LIMIT, "The reply was cut at the token limit.")
    return fault_in_goose_notice(own_last_words(found), marks.get("notification", ""))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _add(message: dict[str, Any], found: list[atif.Step]) -> None:
    content = message.get("content")
    parts = [_object(part) for part in content] if isinstance(content, list) else []
    calls = [_call(part) for part in parts if part.get("type") == "toolRequest"]
    results = [_result(part) for part in parts if part.get("type") == "toolResponse"]
    if results and found:
        found[-1].setdefault("observation", {"results": []})["results"] += results
    notices = [part for part in parts if part.get("type") == "systemNotification"]
    text = atif.text_of(content) or "\n".join(str(notice.get("msg", "")) for notice in notices)
    if not (text or calls):
        return
    step: atif.Step = {"source": "agent" if message["role"] == "assistant" else "user", "message": text}
    if isinstance(created := message.get("created"), int) and 0 < created < 1 << 33:
        step["timestamp"] = datetime.fromtimestamp(created, UTC).isoformat()
    if marks := _marks(_object(message.get("metadata")), notices):
        step["extra"] = marks
    if calls:
        step["tool_calls"] = calls
    found.append(step)


def _marks(metadata: dict[str, Any], notices: list[dict[str, Any]]) -> dict[str, Any]:
    marks = {
        "notification": str(notices[-1].get("notificationType", "")) if notices else "",
        "of_model": "inference" in metadata,
        "cut_at_token_limit": bool(metadata.get("outputTokenLimitReached")),
    }
    return {name: value for name, value in marks.items() if value}


def _call(part: dict[str, Any]) -> dict[str, Any]:
    call = _object(_object(part.get("toolCall")).get("value"))
    return {
        "tool_call_id": str(part.get("id", "")),
        "function_name": str(call.get("name", "")),
        "arguments": _object(call.get("arguments")),
    }


def _result(part: dict[str, Any]) -> dict[str, str]:
    result = _object(part.get("toolResult"))
    value = result.get("value")
    text = atif.text_of(_object(value).get("content", value)) or str(result.get("error", ""))
    return {"source_call_id": str(part.get("id", "")), "content": text}
