"""Whose fault a failed call is. The messages are in each provider's or program's own form."""

import json

import pytest

from trials.core.faults import fault_patterns
from trials.core.faults.agent_endings import fault_in_goose_notice
from trials.core.faults.provider_faults import classify, fault_in_reply

QUOTA = "You exceeded your current quota, please check your plan and billing details."
VLLM = (
    "'max_tokens' or 'max_completion_tokens' is too large: {}. This model's maximum context length is 8192 tokens "
    "and your request has 900 input tokens."
)


@pytest.mark.parametrize(
    ("status", "message", "reason"),
    [
        (429, QUOTA, "provider_refused"),
        (429, "Insufficient balance or no resource package. Please recharge.", "provider_refused"),
        (429, "Your team has either used all available credits or reached its monthly limit.", "provider_refused"),
        (429, f"{QUOTA} See https://ai.google.dev/gemini-api/docs/rate-limits. Please retry in 3.4s.", "server_error"),
        (429, "Too many tokens, please wait before trying again.", "server_error"),
        (400, "This model's maximum prompt length is 131072 but the request contains 200000 tokens.", "agent_limit"),
        (400, "Please reduce the length of the messages or completion.", "agent_limit"),
        (400, "Current length is 9000 while limit is 8192", "agent_limit"),
        (400, "Input is too long for requested model.", "agent_limit"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "agent_limit"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096.", "agent_limit"),
        (500, "Context size has been exceeded.", "agent_limit"),
        (503, "No provider is available for this context length.", "server_error"),
        (400, VLLM.format(32000), "provider_refused"),
        (400, VLLM.format(8000), "agent_limit"),
        (400, "Failed to call a function. Please adjust your prompt.", "agent_crash"),
        (400, "Output blocked by content filtering policy", "agent_crash"),
        (503, "The content filter is unavailable.", "server_error"),
        (400, "Unknown parameter: frobnicate", "provider_refused"),
        (200, "Provider returned error", "server_error"),
        (None, "", "server_error"),
    ],
)
def test_a_failed_call(status, message, reason):
    assert classify(status, message) == reason
    if status and status >= 400:
        assert fault_patterns.fault_in_last_words(f"API Error: {status} status {status}: {message}").reason == reason


def test_on_the_first_call_the_model_has_filled_no_context():
    assert classify(400, VLLM.format(8000), first_call=True) == "provider_refused"
    assert classify(400, "prompt is too long: 9 tokens > 8 maximum", first_call=True) == "agent_limit"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"error": {"code": 400, "message": "Provider returned error"}}, "server_error"),
        ({"error": {"code": 402, "message": "Insufficient credits"}}, "provider_refused"),
        ({"type": "error", "error": {"type": "overloaded_error"}}, "server_error"),
        ({"choices": [{"error": {"message": "gone"}, "finish_reason": "stop"}]}, "server_error"),
        ({"choices": [{"finish_reason": "insufficient_system_resource"}]}, "server_error"),
        ({"choices": [{"finish_reason": "length"}]}, "agent_limit"),
        ({"stop_reason": "max_tokens"}, "agent_limit"),
        ({"candidates": [{"finishReason": "MAX_TOKENS"}]}, "agent_limit"),
        ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "agent_crash"),
        ({"incomplete_details": {"reason": "max_output_tokens"}, "error": None}, "agent_limit"),
        ({"error": {"message": "", "code": None}, "choices": [{"finish_reason": "stop"}]}, None),
        ({"choices": "x", "stop_reason": []}, None),
        (None, None),
    ],
)
def test_a_reply_with_http_200(body, reason):
    fault = fault_in_reply(body)
    assert (fault and fault.reason) == reason


def lines(*events):
    return "\n".join(map(json.dumps, events))


CODEX = {
    "Quota exceeded. Check your plan and billing details.": "provider_refused",
    "You\u2019ve hit your usage limit. Try again later.": "provider_refused",
    "Your workspace is out of credits. Add credits to continue.": "provider_refused",
    "You hit your spend cap set in your workspace.": "provider_refused",
    "To use Codex with your ChatGPT plan, upgrade to Plus": "provider_refused",
    "Your access token could not be refreshed because your refresh token was revoked.": "provider_refused",
    "Selected model is at capacity. Please try a different model.": "server_error",
    "We\u2019re currently experiencing high demand, which may cause temporary errors.": "server_error",
    "stream disconnected before completion: idle timeout waiting for SSE": "server_error",
    "Codex ran out of room in the model's context window.": "agent_limit",
    "Incomplete response returned, reason: max_output_tokens": "agent_limit",
}


@pytest.mark.parametrize(("text", "reason"), CODEX.items())
def test_codex_ends_on_it_but_its_model_may_speak_of_it(text, reason):
    failed = lines({"type": "error", "message": text}, {"type": "turn.failed", "error": {"message": text}})
    assert fault_patterns.fault_in_last_words(f"{failed}\nWARN codex_core: shutting down").reason == reason
    assert fault_patterns.fault_in_last_words(f"ERROR: {text}\ntokens used\n1,200").reason == reason

    spoken = lines({"type": "item.completed", "item": {"text": text}}, {"type": "turn.completed"})
    assert (fault_patterns.fault_in_last_words(spoken), fault_patterns.suspicion(spoken)) == (None, "")


def claude_code(text, model, error=None, **result):
    message = {"role": "assistant", "model": model, "content": [{"type": "text", "text": text}]}
    closing = {"type": "result", "subtype": "success", "is_error": bool(error), "result": text, **result}
    return lines({"type": "assistant", "message": message, "error": error}, closing)


@pytest.mark.parametrize(
    ("text", "error", "result", "reason"),
    [
        ("You've hit your session limit · resets 4pm", "rate_limit", {"api_error_status": 429}, "provider_refused"),
        ("You're out of extra usage", "rate_limit", {}, "provider_refused"),
        ("API Error: Request rejected (429) · slow down", "rate_limit", {"api_error_status": 429}, "server_error"),
        ("Server is temporarily limiting requests (not your usage limit)", "rate_limit", {}, "server_error"),
        ("Opus is experiencing high load", "overloaded", {}, "server_error"),
        ("API Error: Stream idle timeout - partial response received", "unknown", {}, "server_error"),
        ("Not logged in · Please run /login", "authentication_failed", {}, "provider_refused"),
        ("Words of a later release", "account_on_hold", {}, "provider_refused"),
        ("Words of a later release", "unknown", {"terminal_reason": "api_error"}, "server_error"),
        ("API Error: Claude's response exceeded the 8 output token maximum.", "max_output_tokens", {}, "agent_limit"),
        ("Prompt is too long", "invalid_request", {"terminal_reason": "prompt_too_long"}, "agent_limit"),
        ("API Error: It can't respond", "invalid_request", {"stop_reason": "refusal"}, "agent_crash"),
    ],
)
def test_claude_code_ends_on_it_but_its_model_may_speak_of_it(text, error, result, reason):
    assert fault_patterns.fault_in_last_words(claude_code(text, "<synthetic>", error, **result)).reason == reason
    spoken = claude_code(text, "claude-sonnet-4-5")
    assert (fault_patterns.fault_in_last_words(spoken), fault_patterns.suspicion(spoken)) == (None, "")


@pytest.mark.parametrize(
    "words", ["Quota exceeded. Check your plan and billing details.", "You've hit your usage limit, so I stop."]
)
def test_an_agent_that_speaks_of_a_quota_in_plain_text_has_not_met_one(words):
    assert (fault_patterns.fault_in_last_words(words), fault_patterns.suspicion(words)) == (None, "")


@pytest.mark.parametrize(
    ("notice", "reason"),
    [
        ("Unable to continue: Context limit still exceeded after compaction.", "agent_limit"),
        ("Ran into this error trying to compact: Failed to compact: nothing to remove.", "agent_limit"),
        ("Ran into this error trying to compact: Server error: 503 Service Unavailable.", "server_error"),
        (f"Ran into this error: Rate limit exceeded: {QUOTA}", "provider_refused"),
        ("Ran into this error: Request failed: Bad request (400): Failed to call a function.", "agent_crash"),
        ("Toolshim augmentation failed, skipping tool augmentation: Request failed: no route", "server_error"),
        ("Toolshim augmentation failed, skipping tool augmentation: status 404 Not Found", "provider_refused"),
    ],
)
def test_gooses_notices(notice, reason):
    assert fault_in_goose_notice(notice).reason == reason
    assert fault_patterns.fault_in_last_words(notice).reason == reason
