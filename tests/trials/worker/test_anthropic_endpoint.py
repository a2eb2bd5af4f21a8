"""A saved endpoint that speaks Anthropic's API, from the command that saves it to the verdicts."""

from contextlib import closing

import pytest

from tests.factories import write_task
from tests.model_server import ModelServer, Raw, bash, say, turn

TOKEN = "made-up-0123456789abcdef"
NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


def error(status, kind, message):
    return lambda request: Raw({"type": "error", "error": {"type": kind, "message": message}}, status)


def solves(request):
    if turn(request):
        return say("Done.", usage=NO_TOKENS | {"cache_read_input_tokens": 100_000})
    return bash("touch /app/done") | {"usage": NO_TOKENS | {"cache_creation_input_tokens": 100_000}}


CASES = {
    "solves": ("passed", "", solves),
    "overloaded": ("error", "server_error", error(529, "overloaded_error", "Overloaded")),
    "overloaded-in-a-200": ("error", "server_error", error(200, "overloaded_error", "Overloaded")),
    "no-credit": ("error", "provider_refused", error(400, "invalid_request_error", "Your credit balance is too low")),
    "context-full": ("failed", "agent_limit", error(400, "invalid_request_error", "prompt is too long: 9 tokens > 8")),
    "is-cut": ("failed", "agent_limit", lambda request: say("First I will", finish="max_tokens")),
}


@pytest.fixture(scope="module")
def ran(new_site, tmp_path_factory):
    with closing(ModelServer()) as server, closing(new_site(ANTHROPIC_AUTH_TOKEN=TOKEN).in_memory()) as site:
        server.models = {name: model for name, (_, _, model) in CASES.items()}
        endpoint = ["--base-url", server.url, "--api", "anthropic", "--key-variable", "ANTHROPIC_AUTH_TOKEN"]
        site.run("model", "endpoint", "corp", *endpoint)
        site.run("model", "price", "corp/solves", "--input", "3", "--cached", "0.3", "--output", "15")
        task, models = write_task(tmp_path_factory.mktemp("tasks"), "task"), ",".join(f"corp/{name}" for name in CASES)
        site.run("run", "-p", task, "-a", "shell", "-m", models, "--retries", "0", expect=3)
        return {attempt["model"].removeprefix("corp/"): attempt for attempt in site.attempts()}, server.requests


@pytest.mark.parametrize("name", CASES)
def test_outcome_and_reason(ran, name):
    assert (ran[0][name]["outcome"], ran[0][name]["reason"]) == CASES[name][:2], ran[0][name]["evidence"]


def test_tokens_that_are_written_to_the_cache_and_then_read_have_their_prices(ran):
    attempt = ran[0]["solves"]
    assert (attempt["input_tokens"], attempt["cached_tokens"]) == (200_000, 100_000)
    assert attempt["cost_usd"] == pytest.approx(0.405)


def test_the_token_is_sent_as_a_bearer_token_alone(ran):
    sent = {(request["headers"].get("authorization"), request["headers"].get("x-api-key")) for request in ran[1]}
    assert sent == {(f"Bearer {TOKEN}", None)}
