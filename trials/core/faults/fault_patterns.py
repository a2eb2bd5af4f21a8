"""Recognises faults in the output of agents and verifiers, for live runs and imports alike.

A task may print errors of its own, so every pattern needs words that tie a line to a model service or to the
verifier's tools. A bare "500" or "error" never counts.
"""

import json
import re
from typing import Any

from trials.core.faults import agent_endings
from trials.core.faults.agent_endings import fault_in_goose_notice
from trials.core.faults.provider_faults import ProviderFault, account_is_empty, fault_in_message
from trials.core.outcomes import RULES, Reason

_SCANNED_CHARS = 64_000
_LINE_CHARS = 600
_LINES_AFTER_EVENTS = 20

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")

# Model clients and agents start the report of a failed call like this, perhaps after a time and a log level.
_MODEL_CLIENT = re.compile(
    r"^(?:\[?\d[\d:.,TZ +-]{7,32}\]? ?)?[^\w#*`-]{0,4}(?:(?:\w*error|fatal|warn(?:ing)?)\W{1,3})?(?:"
    r"(?:litellm|openai|anthropic|google\.api_core|google\.genai)\.[\w.]*(?:Error|Exception|Timeout|Exhausted)\b"
    r"|(?:requests|httpx)\.[\w.]*Error: .* for url.{1,200}/(?:chat/completions|v1/messages|v1/responses)\b"
    r"|TypeError: .Could not resolve authentication method"
    r"|API Error(?::| \(| [45]\d\d)|Ran into this error:|Error code: [45]\d\d - \{"
    r"|stream disconnected before completion|stream error: (?:stream disc|unexpected status|exceeded retry)"
    r"|exceeded retry limit, last status"
    r"|Network error: Network error|Ran into this error trying to compact:|Unable to continue: Context limit still"
    r"|Toolshim augmentation failed|Credit balance is too low|Failed to authenticate\. API Error"
    r"|(?:Invalid API key|Not logged in|Login expired|OAuth token [\w ]{1,20}|You.ve hit your [\w' ]{0,30}limit) · "
    r"|Claude AI usage limit reached\||Prompt is too long(?:$| · )"
    r"|(?:(?:model|provider) (?:api|service|request|call)|llm(?: api| service| request| call)?|provider)"
    r" (?:error|failed|returned)\b"
    r")"
    # Codex ends with these lines when it runs without --json.
    r"|^(?:\[\d[\d:.TZ-]{7,32}\] )?(?-i:ERROR): (?:unexpected status [45]\d\d|Quota exceeded\. Check your plan"
    r"|You(?:.ve)? hit your (?:usage limit|spend cap)|Your workspace is out of credits|To use Codex with your"
    r"|Selected model is at capacity|We.re currently experiencing high demand|Your access token could not be"
    r"|Codex ran out of room|Incomplete response returned)",
    re.IGNORECASE,
)
_MODEL_WORDS = re.compile(
    r"litellm|openai|anthropic|openrouter|gemini|bedrock|\b(?:model|llm|provider|api)(?:\b|error|_error)|rate.?limit|overloaded"
    r"|context[ _](?:length|window)|^(?:Server|Authentication) error:",
    re.IGNORECASE,
)
# These lines may follow a fatal error: the rest of its text, a client's sign-off, or a shell's prompt.
_TRAILER = re.compile(
    r"""^(?:[\W\d_]*$|["{}\[\]]\W|"\w+": |at \S.*:\d+|\S+@\S+[#$](?: |$)|(?:bash|sh)-[\d.]+[#$]|exit(?:ing|ed)?\b"""
    r"|Please (?:retry|try again|check|resend)|Give Feedback|LiteLLM\.Info|Provider List:|tokens used"
    r"|(?:giving|gave) up|Closing session|For more information check: )",
    re.IGNORECASE,
)

_TOOL_FETCH = re.compile(
    r"curl: \(\d+\).*(?:astral\.sh|pypi\.org|pythonhosted|github(?:usercontent)?\.com)"
    r"|\b(?:uvx?|pytest): (?:command )?not found|No module named '?pytest\b"
    r"|^(?:[EW]:|error:|×) (?:Failed to (?:download|fetch)|Request failed after \d+ retries)\b"
    r"|Temporary failure resolving '|No matching distribution found for pytest"
    r"|^npm (?:ERR!|error) (?:network|code (?:EAI_AGAIN|ENOTFOUND|ETIMEDOUT))"
)
_TESTS_RAN = re.compile(r"test session starts|\b\d+ (?:passed|failed)\b")


def plain_lines(text: str) -> list[str]:
    return [line[:_LINE_CHARS] for line in _whole_lines(text)]


def _whole_lines(text: str) -> list[str]:
    return [line.strip() for line in _ESCAPES.sub("", text[-_SCANNED_CHARS:]).splitlines() if line.strip()]


def last_lines(text: str, count: int = 12) -> str:
    return "\n".join(plain_lines(text)[-count:])


def fault_in_exception(message: str) -> ProviderFault | None:
    """Classify the message of an exception that ended an agent, which need not come from a model call."""
    fault = fault_in_message(_ESCAPES.sub("", message[:_SCANNED_CHARS]))
    return fault if fault and (fault.status or _is_of_model(fault.line)) else None


def fault_in_raised(kind: str, message: str) -> ProviderFault | None:
    """Classify an exception of a live agent. It must name a model service, as a status may be the task's own."""
    fault = fault_in_message(f"{kind}: {message}")
    return fault if fault and _is_of_model(fault.line) else None


def _said(output: str) -> list[str]:
    """The lines of the agent's output. JSON events are reduced to their text, without the output of tools."""
    lines = []
    for line in _whole_lines(output):
        event = _event_in(line)
        lines += plain_lines(_words_of(event)) if event else [line[:_LINE_CHARS]]
    return lines


def _event_in(line: str) -> dict[str, Any] | None:
    try:
        event = json.loads(line) if line.startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return event if event and "type" in event else None


def _words_of(event: dict[str, Any]) -> str:
    kind, message = event["type"], event.get("message")
    if kind == "result" and not event.get("is_error"):
        return "(its answer)"
    if kind in ("error", "turn.failed", "result"):
        text = str(event.get("result") or "") if kind == "result" else agent_endings.error_text(event)
        is_of_call = kind == "turn.failed" or _is_of_model(text)
        return f"API Error: {text}" if is_of_call and not _MODEL_CLIENT.search(text) else text
    if _is_marked_as_the_models(event):
        return "(the model's words)"
    if isinstance(message, dict) and message.get("role") == "assistant" and isinstance(message.get("content"), list):
        return "\n".join(
            str(part.get("text") or "(a tool call)") for part in message["content"] if isinstance(part, dict)
        )
    return "" if kind in ("complete", "system") else "(an event)"


def _is_marked_as_the_models(event: dict[str, Any]) -> bool:
    """Claude Code marks a message that the model wrote with `model`, and Goose with `inference`."""
    if not isinstance(message := event.get("message"), dict):
        return False
    of_claude_code = event["type"] == "assistant" and "model" in message and not agent_endings.is_synthetic(event)
    return of_claude_code or (isinstance(message.get("metadata"), dict) and "inference" in message["metadata"])


def _is_of_model(text: str) -> bool:
    return bool(_MODEL_WORDS.search(text[:_LINE_CHARS]) or account_is_empty(text[:_LINE_CHARS]))


def _last_fault(lines: list[str]) -> ProviderFault | None:
    for line in filter(_MODEL_CLIENT.search, reversed(lines)):
        notice = fault_in_goose_notice(line)
        if fault := notice if notice and notice.reason is not Reason.UNKNOWN else fault_in_message(line):
            return fault
    return None


def fault_in_last_words(output: str) -> ProviderFault | None:
    """The provider error that ended the agent's run. An error that is followed by more work does not count."""
    if (events := _closing_events(output)) and (fault := agent_endings.fault_in_ending(events)):
        return fault
    figures = 0
    for line in reversed(_said(output)):
        figures += line.replace(",", "").isdecimal()  # One number may be a closing count of tokens.
        if _MODEL_CLIENT.search(line) or not _TRAILER.search(line) or figures > 1:
            return _last_fault([line])
    return None


def _closing_events(output: str) -> list[dict[str, Any]]:
    """The JSON events of a run that Codex or Claude Code closed, or none. A few lines of stderr may follow them."""
    lines = [_event_in(line) for line in _whole_lines(output)]
    for end in range(len(lines), max(len(lines) - _LINES_AFTER_EVENTS, 0), -1):
        if (last := lines[end - 1]) and last["type"] != "system":
            return list(filter(None, lines[:end])) if agent_endings.is_ending(last) else []
    return []


def suspicion(agent_output: str = "", verifier_output: str = "", reason: Reason = Reason.NONE) -> str:
    """Why a failed trial may not be the model's own failure, or an empty string."""
    fault = _last_fault(_said(agent_output))
    if fault and RULES[fault.reason].outcome:
        return f"The agent's log shows a provider error: {fault.line}"
    if not _TESTS_RAN.search(verifier_output):
        for line in plain_lines(verifier_output):
            if _TOOL_FETCH.search(line):
                return f"The verifier could not fetch its own tools: {line}"
    if reason is Reason.AGENT_CRASH:
        return "The agent crashed"
    return ""
