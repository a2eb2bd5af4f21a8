import pytest

from tests.trials.importing.files import goose_eval, goose_folder, goose_says, write
from trials.models import Attempt, Entry, Job, Task, Trial
from trials.storage import logs


def summary(*results, provider="acme"):
    return {
        "provider": provider,
        "start_time": "2026-03-01 10:00:00",
        "suites": [{"name": "core", "evaluations": results}],
    }


@pytest.mark.parametrize(
    "false", [False, "false", {"Boolean": False}, {"Boolean": "false"}, {"Boolean": 0}, {"Boolean": "0"}]
)
def test_spellings_of_false(load, tmp_path, false):
    load(
        write(
            tmp_path / "acme-one.json", summary(goose_eval(wrote={"Boolean": True}, read=false, calls={"Integer": 0}))
        )
    )
    attempt = Attempt.objects.get()
    assert attempt.outcome == "failed"
    assert repr(attempt.config["goose"]["metrics"]) == repr([["wrote", True], ["read", False], ["calls", 0]])


@pytest.mark.parametrize(
    ("result", "outcome", "reason"),
    [
        (goose_eval(wrote=True, read=True), "passed", ""),
        (goose_eval(wrote=False, score={"Float": 1.0}), "passed", ""),
        (goose_eval(wrote=True, score=0.5), "failed", ""),
        (goose_eval(wrote=True, errors=["fetch: HTTP 404"]), "passed", ""),
        (goose_eval(calls=3), "error", "reward_missing"),
        (goose_eval(score={"Float": "NaN"}), "error", "reward_invalid"),
        (goose_eval(errors=["the extension did not start"]), "error", "unknown"),
        (goose_eval(errors=["Toolshim augmentation failed: connection refused"]), "error", "server_error"),
        (goose_eval(score=0, prompt_error={"String": "Rate limit exceeded: slow down"}), "error", "server_error"),
    ],
)
def test_verdicts(load, tmp_path, result, outcome, reason):
    load(write(tmp_path / "acme-one.json", summary(result)))
    assert list(Trial.objects.values_list("outcome", "reason")) == [(outcome, reason)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (
            goose_says("Ran into this error: Rate limit exceeded: wait.\n\nPlease retry if it is transient."),
            "server_error",
        ),
        (goose_says("Ran into this error: Authentication error: no such key."), "provider_refused"),
        (goose_says("Ran into this error: Context length exceeded: too long."), "agent_limit"),
        (goose_says("Unable to continue: Context limit still exceeded after compaction."), "agent_limit"),
        (goose_says("Half an ans") | {"metadata": {"outputTokenLimitReached": True}}, "agent_limit"),
        (goose_says("Ran into this error: Server error: 500") | {"metadata": {"inference": {}}}, ""),
        (goose_says("The post explains Server error pages and their error_code."), ""),
        (goose_says("Ran into this error: Server error: 500. Why?", role="user"), ""),
    ],
)
def test_sessions_as_evidence(load, tmp_path, message, reason):
    goose_folder(tmp_path / "bench/acme-one/run-0", goose_eval(score=0), message)
    load(tmp_path)
    assert list(Trial.objects.values_list("reason", "suspect")) == [(reason, "")]


def test_a_fault_of_the_tool_shim_that_an_eval_went_on_after_makes_a_suspect(load, tmp_path):
    result = goose_eval(score=0, errors=["Toolshim augmentation failed: connection refused"])
    load(write(tmp_path / "acme-one.json", summary(result)))
    assert "Toolshim" in Trial.objects.get().suspect


def test_gooses_own_notice_of_an_empty_account(load, tmp_path):
    notice = {"type": "systemNotification", "notificationType": "creditsExhausted", "msg": "Add credits to go on."}
    goose_folder(tmp_path / "acme-one/run-0", goose_eval(score=0), {"role": "assistant", "content": [notice]})
    load(tmp_path)
    assert Trial.objects.get().reason == "provider_refused"


def test_a_benchmark(load, tmp_path):
    bench = tmp_path / "bench"
    write(bench / "config.cfg", {"models": [{"provider": "azure-openai", "name": "gpt-4o"}]})
    call = {"type": "toolRequest", "id": "1", "toolCall": {"value": {"name": "shell", "arguments": {"command": "ls"}}}}
    answer = {"type": "toolResponse", "id": "1", "toolResult": {"value": [{"type": "text", "text": "a.txt"}]}}
    session = [
        goose_says("List.", "user"),
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [answer]},
    ]
    listing = goose_eval(score=1, prompt_execution_time_seconds=2.5)
    goose_folder(bench / "azure-openai-gpt-4o/run-0", listing, *session)
    goose_folder(bench / "azure-openai-gpt-4o/run-1", listing)
    goose_folder(bench / "azure-openai-gpt-4o-shim-model-tiny/run-0", listing)
    load(bench)
    write(bench / "azure-openai-gpt-4o/run-0/run-results-summary.json", summary(listing, goose_eval("core:web:list")))
    assert load(bench).new_trials == 1

    assert [(entry.model, entry.options, entry.trials.count()) for entry in Entry.objects.order_by("pk")] == [
        ("azure-openai/gpt-4o", {}, 3),
        ("azure-openai/gpt-4o", {"tool_shim": "tiny"}, 1),
    ]
    assert Job.objects.get().name == "bench"
    assert dict(Task.objects.values_list("name", "suite")) == {
        "core:files:list": "core:files",
        "core:web:list": "core:web",
    }
    attempt = Attempt.objects.earliest("pk")
    assert (attempt.trial.seconds, attempt.config["goose"]["eval"]) == (2.5, "list")
    step = attempt.steps.last().data
    assert step["tool_calls"][0]["arguments"] == {"command": "ls"}
    assert step["observation"] == {"results": [{"source_call_id": "1", "content": "a.txt"}]}
    assert b"a.txt" in logs.read(attempt.pk, 0)
