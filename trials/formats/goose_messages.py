"""Reads one message of Goose. Its live stream and its session files hold messages of the same shape."""

from dataclasses import dataclass
from typing import Any

from trials.core.faults.agent_endings import GOOSE_EMPTY_REPLY, fault_in_goose_notice
from trials.core.faults.provider_faults import ProviderFault
from trials.core.outcomes import Reason
from trials.formats.atif import as_object, objects_in

_NOTICE_PARTS = ("error", "systemNotification")


@dataclass(frozen=True)
class Message:
    """`calls` and `results` are ATIF's tool calls and observation results."""

    source: str  # As in ATIF: "user", "agent", or "system" for a notice that Goose itself wrote.
    text: str
    reasoning: str
    calls: list[dict[str, Any]]
    results: list[dict[str, Any]]
    from_model: bool  # Older versions of Goose do not mark the model's messages.
    fault: ProviderFault | None  # What ended the run, if this is its last message.

    @property
    def reports_empty_replies(self) -> bool:
        """Whether Goose gave up after empty replies, which may be errors that it could not read."""
        return self.source == "system" and self.text.startswith(GOOSE_EMPTY_REPLY)


def read(message: dict[str, Any]) -> Message:
    content, metadata = message.get("content"), as_object(message.get("metadata"))
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)

    def of_type(*types: str) -> list[dict[str, Any]]:
        return [part for part in parts if part.get("type") in types]

    notices = of_type(*_NOTICE_PARTS)
    text = "\n".join(map(_words, notices or of_type("text")))
    source, fault = "agent" if message.get("role") == "assistant" else "user", None
    # Goose's own notices come as the assistant's messages, but without the mark of an inference.
    from_model = "inference" in metadata
    if source == "agent" and not from_model:
        fault = fault_in_goose_notice(text, str(notices[-1].get("notificationType", "")) if notices else "")
    if source == "agent" and (fault or notices or (not from_model and text.startswith(GOOSE_EMPTY_REPLY))):
        source = "system"
    if metadata.get("outputTokenLimitReached"):
        fault = ProviderFault(Reason.AGENT_LIMIT, "The reply was cut at the token limit.")
    return Message(
        source,
        text,
        reasoning="".join(map(_words, of_type("thinking", "reasoning"))),
        calls=[_call(part) for part in of_type("toolRequest")],
        results=[_result(part) for part in of_type("toolResponse")],
        from_model=from_model,
        fault=fault,
    )


def _words(part: dict[str, Any]) -> str:
    return str(part.get("text") or part.get("message") or part.get("msg") or part.get("thinking") or "")


def _call(part: dict[str, Any]) -> dict[str, Any]:
    request = as_object(part.get("toolCall"))
    call = as_object(request.get("value")) or {"name": "malformed", "arguments": request}
    return {
        "tool_call_id": str(part.get("id", "")),
        "function_name": str(call.get("name", "")),
        "arguments": as_object(call.get("arguments")),
    }


def _result(part: dict[str, Any]) -> dict[str, Any]:
    result = as_object(part.get("toolResult"))
    blocks = objects_in(as_object(result.get("value")).get("content", result.get("value")))
    # Some tools give their output twice: once for the model, and once for the user.
    for_model = (block for block in blocks if as_object(block.get("annotations")).get("audience") != ["user"])
    text = "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in for_model)
    return {"source_call_id": str(part.get("id", "")), "content": str(result.get("error") or text)}
