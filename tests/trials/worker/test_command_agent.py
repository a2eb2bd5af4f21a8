import gzip
import zipfile

import psutil
import pytest

from tests.factories import reward_if, write_task
from tests.harness import wait_for
from tests.model_server import Status, runs

pytestmark = pytest.mark.slow

HOSTILE = 'it\'s "$(touch /app/injected)" `touch /app/injected`; €'
# The agent does what its task's instruction says.
CASES = {
    "gets-the-instruction": (
        "passed",
        "",
        '[ "$(<$EVALSITE_INSTRUCTION_FILE)" = "$EVALSITE_INSTRUCTION" ] && touch done',
    ),
    "is-set-up": ("passed", "", '[ -e /installed ] && [ "$GREETING $EVALSITE_MODEL" = "hi openai/m" ] && touch done'),
    "long-instruction": ("passed", "", "touch done\n#" + "x" * 200_000),
    "outage-then-exit-0": ("error", "server_error", "touch done; echo 'API Error: 529 overloaded'"),
    "refused-then-exit-1": ("error", "provider_refused", "echo 'openai.AuthenticationError: Error code: 401'; exit 1"),
    "recovers": ("failed", "", "echo 'litellm.RateLimitError: Error code: 429'; seq 20"),
    "curls-a-broken-server": ("failed", "", "echo 'curl: (22) The requested URL returned error: 500'"),
    "is-not-found": ("error", "agent_setup_failed", "/evalsite/agent/solve.sh"),
    "cannot-be-executed": ("error", "agent_setup_failed", "/etc/passwd"),
    "mistypes-a-command": ("failed", "", "lss; true"),
    "quotes": ("passed", "", f"touch done #{HOSTILE}"),
}


@pytest.fixture(scope="module")
def attempts(run_tasks):
    test = reward_if("[ -e done ] && [ ! -e injected ]")
    tasks = {name: {"files": {"instruction.md": text}, "test": test} for name, (_, _, text) in CASES.items()}
    agent = ["--ak", "run=bash $EVALSITE_INSTRUCTION_FILE", "--ak", "setup=touch /installed", "--ae", "GREETING=hi"]
    return run_tasks(tasks, "-a", "command", "-m", "openai/m", "--retries", "0", *agent)[1]


@pytest.mark.parametrize("name", CASES)
def test_outcome_and_reason(attempts, name):
    assert (attempts[name]["outcome"], attempts[name]["reason"]) == CASES[name][:2]
    assert bool(attempts[name]["suspect"]) == (name == "recovers")


def test_a_failed_set_up_is_retried_and_then_an_error(run_tasks):
    _, attempts = run_tasks({"task": {}}, "-a", "command", "--ak", "run=true", "--ak", "setup=echo no-npm; false")
    attempt = attempts["task"]
    assert (attempt["reason"], attempt["phase"], attempt["number"]) == ("agent_setup_failed", "agent_setup", 3)
    assert "no-npm" in attempt["evidence"]


def everything_stored(home):
    for path in home.rglob("*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as bundle:
                yield from (name.encode() + bundle.read(name) for name in bundle.namelist())
        elif path.is_file():
            yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_a_key_given_at_launch_is_used_and_is_stored_nowhere(site, models, tmp_path):
    key = "made-up-0123456789abcdef"
    leak = (
        'env; printf %s "${OPENAI_API_KEY:0:9}"; sleep 0.3; echo "${OPENAI_API_KEY:9}"; '
        'env > "/logs/artifacts/$OPENAI_API_KEY"; env > /app/env; sleep 1'
    )
    models.models = {"leaks": runs(leak), "echoes": lambda request: Status(400, f"bad {request['authorization']}")}
    task = write_task(tmp_path, "task", test="cat /app/env; grep KEY /app/env > /logs/verifier/reward.txt")
    site.serve(env={"OPENAI_API_KEY": "the-servers-own-key"})
    agents = ["-a", "command", "--ak", f"run={leak}", "-a", "shell", "--ak", f"api_base={models.url}"]
    command = site.start(
        "run", "-p", task, *agents, "-m", "openai/leaks,openai/echoes", "--ae", f"OPENAI_API_KEY={key}"
    )

    wait_for(lambda: any(b"[masked]" in site.log(attempt["id"]) for attempt in site.attempts()))
    others = [found for found in psutil.process_iter(["cmdline"]) if found.pid != command.pid]
    assert not [found for found in others if key in " ".join(found.info["cmdline"] or ())]
    assert command.wait(120) == 3

    assert {request["authorization"] for request in models.requests} == {f"Bearer {key}"}
    stored = b"".join(everything_stored(site.home)) + command.output.read_bytes()
    assert b"OPENAI_API_KEY=[masked]\n" in stored
    assert b"\n[masked]\n" in stored
    assert key[9:].encode() not in stored


@pytest.mark.parametrize(
    ("line", "reason", "suspect"),
    [
        ("sh $EVALSITE_AGENT_DIR/solve.sh", "agent_setup_failed", ""),
        ("my-agent | cat", "", "The agent's command names my-agent, which was not found"),
    ],
)
def test_a_missing_program_is_noticed_whatever_the_exit_code(run_tasks, line, reason, suspect):
    attempt = run_tasks({"task": {}}, "-a", "command", "--ak", f"run={line}", "--retries", "0")[1]["task"]
    assert (attempt["reason"], attempt["suspect"]) == (reason, suspect)
