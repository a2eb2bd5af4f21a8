"""How Codex, Claude Code and Goose report why a run ended.

Each marks its own messages, so a model that merely speaks of an error is never taken for one. The lists come from
Codex 0.177, Claude Code 2.1 and Goose 1.52.
"""

import json
import re
from dataclasses import replace
from typing import Any

from trials.core.faults.provider_faults import ProviderFault, classify, fault_in_message, status_in
from trials.core.outcomes import Reason, reason_for_status

# These are the values of `error` in the message that Claude Code writes in the model's place.
_CLAUDE_ERRORS = {
    **dict.fromkeys(("rate_limit", "overloaded", "server_error"), Reason.SERVER_ERROR),
    **dict.fromkeys(
        (
            "account_on_hold",
            "authentication_failed",
            "billing_error",
            "cloud_credential_error",
            "invalid_request",
            "model_not_found",
            "oauth_org_not_allowed",
            "verification_required",
        ),
        Reason.PROVIDER_REFUSED,
    ),
    "max_output_tokens": Reason.AGENT_LIMIT,
}
# These are the values of `terminal_reason`, `subtype` and `stop_reason` in its result.
_CLAUDE_ENDINGS = {
    **dict.fromkeys(
        (
            "blocking_limit",
            "budget_exhausted",
            "error_max_budget_usd",
            "error_max_turns",
            "max_turns",
            "prompt_too_long",
            "rapid_refill_breaker",
        ),
        Reason.AGENT_LIMIT,
    ),
    **dict.fromkeys(("image_error", "malformed_tool_use_exhausted", "refusal"), Reason.AGENT_CRASH),
    "five_hour_line_reached": Reason.PROVIDER_REFUSED,
}

_CODEX_LIMIT = re.compile(r"budget (?:reached|exhausted)|agent thread limit reached")
_CODEX_REFUSED = re.compile(r"access program not enabled|inference hook denied|^\{\s*\"(?:error|detail)\"")

_GOOSE_LIMITS = ("I've reached the maximum number of actions", "Unable to continue: Context limit still exceeded")
_GOOSE_COMPACTION = "Ran into this error trying to compact:"
GOOSE_SHIM_FAILED = "Toolshim augmentation failed"
GOOSE_EMPTY_REPLY = "The model returned an empty response."


def is_ending(event: dict[str, Any]) -> bool:
    """Whether this is the JSON event with which Codex or Claude Code closes a run."""
    return event["type"] in ("result", "turn.completed", "turn.failed")


def fault_in_ending(events: list[dict[str, Any]]) -> ProviderFault | None:
    """The fault that ended a run, given its events up to and including the closing one."""
    last = events[-1]
    if last["type"] == "turn.failed":
        return _of_codex(error_text(last))
    if last["type"] != "result":
        return None
    reply: dict[str, Any] = next((event for event in reversed(events) if event["type"] == "assistant"), {})
    has_failed = last.get("is_error") or str(last.get("subtype")).startswith("error_") or is_synthetic(reply)
    return _of_claude_code(last, str(reply.get("error"))) if has_failed else None


def is_synthetic(event: dict[str, Any]) -> bool:
    """Whether Claude Code wrote this message in the model's place."""
    return isinstance(message := event.get("message"), dict) and message.get("model") == "<synthetic>"


def error_text(event: dict[str, Any]) -> str:
    error = event.get("error") or event.get("message")
    return str(error.get("message") or json.dumps(error) if isinstance(error, dict) else error)


def _of_codex(text: str) -> ProviderFault | None:
    if fault := fault_in_message(text):
        return fault
    if _CODEX_LIMIT.search(text):
        return ProviderFault(Reason.AGENT_LIMIT, text[:200])
    if _CODEX_REFUSED.search(text):  # Codex prints the body of a 400 without its status.
        return ProviderFault(Reason.PROVIDER_REFUSED, text[:600], 400)
    return ProviderFault(Reason.SERVER_ERROR, text[:200]) if text.lower().startswith("incomplete response") else None


def _of_claude_code(result: dict[str, Any], error: str) -> ProviderFault | None:
    text = " ".join(str(result.get("result") or result.get("errors") or result.get("subtype")).split())[:600]
    status = result["api_error_status"] if isinstance(result.get("api_error_status"), int) else None
    for name in ("terminal_reason", "subtype", "stop_reason"):
        if reason := _CLAUDE_ENDINGS.get(str(result.get(name))):
            return ProviderFault(reason, text, status)
    if status:
        return ProviderFault(classify(status, text, first_call=result.get("num_turns") == 1), text, status)
    if fault := fault_in_message(text):
        # A message about a login may contain a word such as "timeout". Claude Code's own label for it decides.
        is_refusal = fault.reason is Reason.SERVER_ERROR and _CLAUDE_ERRORS.get(error) is Reason.PROVIDER_REFUSED
        return replace(fault, reason=Reason.PROVIDER_REFUSED) if is_refusal else fault
    if error in _CLAUDE_ERRORS:
        return ProviderFault(_CLAUDE_ERRORS[error], text)
    of_the_service = result.get("terminal_reason") in ("api_error", "model_error") or text.startswith("API Error")
    return ProviderFault(Reason.SERVER_ERROR, text) if of_the_service else None


def fault_in_goose_notice(text: str, notification: str = "") -> ProviderFault | None:
    """Classify what Goose itself, and not its model, says at the end of a run."""
    line = text.strip().partition("\n")[0][:600]
    if notification == "creditsExhausted":
        return ProviderFault(Reason.PROVIDER_REFUSED, f"Credits exhausted: {line}", 402)
    if line.startswith("Network error:"):
        return ProviderFault(Reason.SERVER_ERROR, line)
    if line.startswith(_GOOSE_LIMITS):
        return ProviderFault(Reason.AGENT_LIMIT, line)
    if line.startswith(GOOSE_SHIM_FAILED):
        # The shim is another model, so its full context or its bad call is not the doing of the one under test.
        shim_status = status_in(line)
        return ProviderFault(reason_for_status(shim_status), line, shim_status)
    if line.startswith("Ran into this error"):
        unexplained = Reason.AGENT_LIMIT if line.startswith(_GOOSE_COMPACTION) else Reason.UNKNOWN
        return fault_in_message(line) or ProviderFault(unexplained, line)
    return None
