import json

import pytest

from trials.core.faults import fault_patterns
from trials.core.outcomes import Reason


def events(*objects):
    return "\n".join(map(json.dumps, objects))


def message(role, text):
    return {"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}}


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("working\nAPI Error: 529 Overloaded", "server_error"),
        ("\x1b[31mAPI Error: Connection error.\x1b[0m\r\nroot@3f2a:/app# \n\n", "server_error"),
        ("✕ [API Error: got status: 429 Too Many Requests]", "server_error"),
        ('API Error: 500 {\n  "type": "error",\n  "message": "oops"\n}', "server_error"),
        ("Traceback:\n  call()\nlitellm.exceptions.RateLimitError: context window of 1 minute", "server_error"),
        ("openai.APIConnectionError: Connection error.", "server_error"),
        ("[2026-03-01T10:00:00] ERROR: exceeded retry limit, last status: 429", "server_error"),
        ("Ran into this error: Server error: upstream.\n\nPlease retry if it is transient.", "server_error"),
        ("Ran into this error: Request failed: error sending request for url", "server_error"),
        (events(message("assistant", "Ran into this error: Server error: 503"), {"type": "complete"}), "server_error"),
        (events({"type": "result", "is_error": True, "result": "API Error: 503 down"}), "server_error"),
        (
            events({"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}),
            "provider_refused",
        ),
        (events({"type": "error", "error": {"name": "APIError", "data": {"statusCode": 429}}}), "server_error"),
        ("Error code: 402 - {'error': 'no credit'}", "provider_refused"),
        ("openai.OpenAIError: The api_key client option must be set either by passing api_key", "provider_refused"),
        ("openai.OpenAIError: Missing credentials. Please pass an `api_key`", "provider_refused"),
        ('TypeError: "Could not resolve authentication method. Expected either api_key', "provider_refused"),
        ("requests.exceptions.HTTPError: 429 Client Error: x for url: http://a/v1/chat/completions", "server_error"),
        ("requests.exceptions.HTTPError: 401 Client Error: x for url: http://a/v1/messages", "provider_refused"),
        (
            "httpx.HTTPStatusError: Server error '529 x' for url 'http://a/v1/messages'\nFor more information check: x",
            "server_error",
        ),
        ("Invalid API key · Please run /login", "provider_refused"),
        ("litellm.BadRequestError: unknown parameter timeout", "provider_refused"),
        ("litellm.ContextWindowExceededError: too long", "agent_limit"),
        ("API Error: 400 prompt is too long", "agent_limit"),
    ],
)
def test_last_words_that_are_a_providers_fault(output, reason):
    assert fault_patterns.fault_in_last_words(output).reason == reason


@pytest.mark.parametrize(
    "output",
    [
        "",
        "requests.exceptions.HTTPError: 500 Server Error: x for url: http://localhost/orders",
        '127.0.0.1 - - "GET / HTTP/1.1" 500 -',
        "HTTP/1.1 503 Service Unavailable",
        "curl: (22) The requested URL returned error: 502",
        "<p>Error code: 404</p>",
        "Error code: 404 - Nothing matches the given URI.",
        "The handler returns an error_code field.",
        "API error handling now answers 429 on a rate limit.",
        "- API Error: 500 is now logged",
        "Model failed to converge: timed out",
        "server_test.go:12: unexpected status 500",
        "stream error: connection reset",
        events({"type": "error", "message": "status 500"}),
        events(message("user", "API Error: 500 Internal server error")),
    ],
)
def test_a_tasks_own_output_is_no_evidence(output):
    assert (fault_patterns.fault_in_last_words(output), fault_patterns.suspicion(output)) == (None, "")


@pytest.mark.parametrize(
    "output",
    [
        "API Error: 529 Overloaded\nRetrying\nI have fixed the file.",
        events(message("assistant", "API Error: 529 Overloaded"), {"type": "result", "result": "Fixed."}),
    ],
)
def test_an_error_that_the_agent_got_over_only_makes_a_suspect(output):
    assert fault_patterns.fault_in_last_words(output) is None
    assert fault_patterns.suspicion(output) == "The agent's log shows a provider error: API Error: 529 Overloaded"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("402 Client Error: Payment Required for url", "provider_refused"),
        ("gateway returned 408", "server_error"),
        ("The model call timed out", "server_error"),
        ("Command timed out after 500 seconds", None),
        ("Process ended with exit code 502", None),
        ("Permission denied: /app/out", None),
    ],
)
def test_exceptions(text, reason):
    fault = fault_patterns.fault_in_exception(text)
    assert (fault and fault.reason) == reason


@pytest.mark.parametrize(
    ("output", "suspect"),
    [
        ("curl: (6) Could not resolve host: astral.sh", True),
        ("/tests/test.sh: line 9: uvx: command not found", True),
        ("E: Failed to fetch the index", True),
        ("error: Failed to download `pytest==8.4`", True),
        ("W: Failed to fetch the index\n=== 1 failed in 0.1s ===", False),
        ("FAIL: Failed to fetch the page from the agent's server", False),
        ("curl: (7) Failed to connect to localhost port 8080", False),
    ],
)
def test_a_verifier_without_its_tools(output, suspect):
    assert fault_patterns.suspicion(verifier_output=output).startswith("The verifier could not fetch") is suspect


def test_a_crash_is_suspect_and_a_full_context_is_not():
    assert fault_patterns.suspicion(reason=Reason.AGENT_CRASH) == "The agent crashed"
    assert fault_patterns.suspicion("API Error: 400 prompt is too long", reason=Reason.AGENT_LIMIT) == ""
