"""Steps, the separate verifier, collect hooks and artifacts, on a real engine."""

import pytest

from tests.factories import reward_if
from tests.trials.runner.writing import IMAGE, write_all

pytestmark = pytest.mark.slow

TEXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"
SEPARATE = "verifier.environment_mode = 'separate'\n"


def stepped(toml="", files=None, **steps):
    """Each step is its reward, or a dict with any of `toml`, `solve` and `test`."""
    files = {"instruction.md": None, "tests/test.sh": None, "solution/solve.sh": None, **(files or {})}
    for name, step in steps.items():
        step = step if isinstance(step, dict) else {"test": f"echo {step} > {TEXT}"}
        toml += f"\n[[steps]]\nname = '{name}'\n{step.get('toml', '')}"
        files[f"steps/{name}/instruction.md"] = f"Do {name}."
        files[f"steps/{name}/solution/solve.sh"] = f"#!/bin/bash\n{step.get('solve', 'true')}"
        if "test" in step:
            files[f"steps/{name}/tests/test.sh"] = f"#!/bin/bash\n{step['test']}"
    return {"toml": toml, "files": files}


TASKS = {
    "one-container": stepped(
        files={
            "tests/test.sh": f"#!/bin/bash\n{reward_if('[ -e /app/done ] && grep -qx root /tests/data')}",
            "tests/data": "root",
            "steps/a/tests/data": "step",
            "steps/b/workdir/setup.sh": "cp first made-by-setup",
        },
        a={"solve": "touch first; echo one > /logs/artifacts/out", "test": reward_if("grep -qx step /tests/data")},
        b={
            "toml": "healthcheck = {command = 'test -e made-by-setup && touch checked'}",
            "solve": "[[ -e checked && ! -e /tests && ! $(find /logs -type f) ]] && touch done",
        },
    ),
    "mean": stepped(a=0, b={"test": f"""echo '{{"reward": 1, "style": 0.5}}' > {JSON}"""}),
    "final": stepped("multi_step_reward_strategy = 'final'", a=0, b=1),
    "stops": stepped(a=1, b={"toml": "min_reward = 0.6", "test": f"echo 0.5 > {TEXT}"}, c=1),
    "stops-by-key": stepped(a={"toml": "min_reward = {style = 0}", "test": f"echo 0.5 > {TEXT}"}, b=1),
    "stops-after-a-pass": stepped(a={"toml": "min_reward = {style = 1}", "test": f"echo 1 > {TEXT}"}, b=1),
    "final-never-runs": stepped(
        "multi_step_reward_strategy = 'final'", a={"toml": "min_reward = 2", "test": f"echo 1 > {TEXT}"}, b=1
    ),
    "two-and-none": stepped(a=2, b=0),
    "other-keys": stepped(a={"toml": "min_reward = 1", "test": f"""echo '{{"tests": 1}}' > {JSON}"""}, b=1),
    "step-without-reward": stepped(a=1, b={"test": "true"}, c=1),
    "step-timeout": stepped(a={"toml": "agent.timeout_sec = 1", "solve": "sleep 60", "test": f"echo 1 > {TEXT}"}, b=1),
    "setup-fails": stepped(files={"steps/b/workdir/setup.sh": "echo no-data; exit 4"}, a=1, b=1),
    "separate-step": stepped(
        a={
            "toml": "artifacts = ['/app/kept']\nverifier.environment_mode = 'separate'",
            "solve": "touch kept other",
            "test": reward_if("[[ -e /app/kept && ! -e /app/other ]]"),
        },
        b={"test": reward_if("[ -e /app/other ]")},
    ),
    "separate": {
        "toml": "artifacts = ['/app/tool', {source = '/app/out', destination = 'result', exclude = ['*.tmp', 'cache']},"
        f" '/missing']\n{SEPARATE}verifier.user = 'nobody'\n"
        "verifier.collect = [{command = 'exit 3'}, {command = 'id -u > /app/out/hook'}]",
        "dockerfile": "RUN mkdir out && touch out/deleted",
        "solve": "rm out/deleted; mkdir out/empty out/cache; touch done out/a.tmp out/cache/x; echo a > out/a;"
        "ln -s a out/near; ln -s /tests/test.sh out/far; ln -s ../../tests out/up; install -m 700 /bin/true tool;"
        f"echo p > /logs/artifacts/published; echo n > /logs/agent/note; echo 1 > {TEXT};"
        "setsid sleep 77 &>/dev/null &",
        "test": reward_if(
            f"[[ $(echo out/*) = 'out/a out/empty out/hook out/near' && ! -e done && ! -e {TEXT} ]]"
            " && grep -qx a out/near && grep -qx p /logs/artifacts/published && [ $(stat -c %a tool) = 700 ]"
            " && ! grep -qs 7[7] /proc/[0-9]*/cmdline"
        ),
    },
    "own-image": {
        "toml": "artifacts = ['/app/done', '/tests']\n[verifier.environment]\nenv = {WHERE = 'verifier'}",
        "solve": "touch done; mkdir /tests; echo true > /tests/test.sh",
        "files": {"tests/Dockerfile": f"FROM {IMAGE}\nCOPY test.sh /tests/\nRUN touch /built-for-tests"},
        "test": reward_if("[[ -e /built-for-tests && -e /app/done && $WHERE = verifier && ! -e /tests/Dockerfile ]]"),
    },
    "bigger-than-is-kept": {
        "toml": f"artifacts = ['/app/big']\n{SEPARATE}",
        "solve": "truncate -s 8M big",
        "test": reward_if(f"[ $(stat -c %s /app/big) = {8 << 20} ]"),
    },
    "shared-artifacts": {
        "toml": "artifacts = ['/app/dump']\nverifier.collect = [{command = 'echo dumped > dump'}]",
        "test": reward_if("[ -e dump ]"),
    },
}


@pytest.fixture(scope="module")
def ran(run_folder, tmp_path_factory):
    return run_folder(write_all(tmp_path_factory.mktemp("tasks"), TASKS))


@pytest.mark.parametrize(
    ("task", "outcome", "reason", "reward", "graded"),
    [
        ("one-container", "passed", "", 1, ["a", "b", ""]),
        ("mean", "failed", "", 0.5, ["a", "b", ""]),
        ("final", "passed", "", 1, ["a", "b", ""]),
        ("stops", "failed", "", 0.75, ["a", "b", ""]),
        ("stops-by-key", "failed", "", 0.5, ["a", ""]),
        ("stops-after-a-pass", "failed", "", 0.5, ["a", ""]),
        ("final-never-runs", "failed", "", 0.5, ["a", ""]),
        ("two-and-none", "failed", "", 0.5, ["a", "b", ""]),
        ("other-keys", "passed", "", 1, ["a", "b", ""]),
        ("step-without-reward", "error", "reward_missing", None, ["a", "b"]),
        ("step-timeout", "passed", "agent_timeout", 1, ["a", "b", ""]),
        ("setup-fails", "error", "environment_failed", None, ["a"]),
        ("separate-step", "passed", "", 1, ["a", "b", ""]),
        ("separate", "passed", "", 1, [""]),
        ("own-image", "passed", "", 1, [""]),
        ("bigger-than-is-kept", "passed", "", 1, [""]),
        ("shared-artifacts", "passed", "", 1, [""]),
    ],
)
def test_verdict(ran, task, outcome, reason, reward, graded):
    ran.check(task, outcome, reason)
    assert ran[task]["reward"] == reward
    assert [grade["step"] for grade in ran.grades(task)] == graded


def test_a_key_that_a_step_lacks_counts_as_zero_there(ran):
    assert ran.grades("mean")[-1]["rewards"] == {"reward": 0.5, "style": 0.25}


def test_each_step_has_its_own_files_and_limits(ran):
    kept = {"steps/a/artifacts/out", "steps/a/verifier/reward.txt", "steps/b/verifier/reward.txt"}
    kept |= {"steps/a/verifier/test-stdout.txt", "steps/b/verifier/test-stdout.txt"}
    assert ran.files("one-container").keys() == kept
    steps = ran["step-timeout"]["config"]["limits"]["steps"]
    assert (steps["a"]["agent_timeout_sec"], steps["b"]["agent_timeout_sec"]) == (1, None)


def test_artifacts_are_kept_under_their_destinations(ran):
    files = ran.files("separate")
    assert {"agent/note", "artifacts/published", "artifacts/app/tool", "artifacts/result/a"} < files.keys()
    assert "The hook exited with 3" in ran.log("separate")
    assert ran.files("shared-artifacts")["artifacts/app/dump"] == b"dumped\n"


def test_the_trial_page_shows_each_step(ran):
    page = ran.site.python(
        "from django.contrib.auth import get_user_model\nfrom django.test import Client\nclient = Client()\n"
        "client.force_login(get_user_model().objects.create_superuser('reader'))\n"
        f"print(client.get('/trials/{ran['stops']['trial_id']}/', HTTP_HOST='localhost').text)"
    )
    assert "below its min_reward of 0.6" in page
    assert "Not run" in page


def test_nothing_is_left_in_the_engine(ran):
    assert ran.site.in_engine() == []
