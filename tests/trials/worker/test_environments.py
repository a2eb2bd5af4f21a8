"""What a task asks of its container is what it gets."""

import pytest

from tests.factories import reward_if

LIMIT = "$(cat /sys/fs/cgroup/{} 2>/dev/null || cat /sys/fs/cgroup/{})"
HEALTH = "[environment.healthcheck]\ncommand = '{}'\ninterval_sec = 0.05\nstart_interval_sec = 0.05\n"
BROKEN = {"dockerfile": "RUN echo cannot-build-this && exit 9"}

HONOURED = {
    "limits": {
        "toml": "[environment]\ncpus = 0.5\nmemory_mb = 96",
        "test": reward_if(
            f"[ {LIMIT.format('memory.max', 'memory/memory.limit_in_bytes')} = {96 << 20} ]"
            f" && [[ {LIMIT.format('cpu.max', 'cpu/cpu.cfs_quota_us')} = 50000* ]]"
        ),
    },
    "users": {
        "toml": "agent.user = 'nobody'\nverifier.user = 1",
        "solve": "id -un > /logs/artifacts/who",
        "test": reward_if("grep -qx nobody /logs/artifacts/who && [ $(id -u) = 1 ]"),
    },
    "image-user": {"dockerfile": "USER nobody", "solve": "true", "test": reward_if("[ $(id -un) = nobody ]")},
    "workdir": {"toml": "environment.workdir = '/a b'", "solve": "touch here", "test": reward_if("[ -e '/a b/here' ]")},
    "variables": {
        "toml": "environment.env = {PORT = 80, A = '${ALLOWED}', B = '${DISPLAY:-hidden}'}\n"
        "solution.env = {S = 's${x}'}\nverifier.env = {V = 'v'}",
        "solve": 'echo "$PORT $A $B $S$V" > seen',
        "test": reward_if("grep -qx '80 yes hidden s${x}' seen && [ $V$S = v ]"),
    },
    "no-network": {
        "toml": "environment.network_mode = 'no-network'",
        "test": reward_if("! grep -q eth /proc/net/dev"),
    },
    "older-no-network": {
        "toml": "environment.allow_internet = false",
        "test": reward_if("! grep -q eth /proc/net/dev"),
    },
    "public-network": {"test": reward_if("grep -q eth /proc/net/dev")},
    "ready-image-wins": {
        "toml": "environment.docker_image = 'debian:bookworm-slim'",
        "solve": "true",
        "test": reward_if("[ ! -e /app ]"),
        **BROKEN,
    },
    "ready-image-gets-the-folder": {
        "toml": "[environment]\ndocker_image = 'debian:bookworm-slim'\nworkdir = '/srv'",
        "files": {"environment/Dockerfile": None, "environment/data/input": "given"},
        "solve": "true",
        "test": reward_if("grep -qx given /srv/data/input"),
    },
    "healthy-in-time": {"toml": HEALTH.format("echo . >> n; [ $(wc -l < n) = 3 ]")},
    "start-period": {"toml": HEALTH.format("echo . >> n; [ $(wc -l < n) = 3 ]") + "retries = 1\nstart_period_sec = 60"},
}
FAULTY = {
    "unhealthy": {"toml": HEALTH.format("echo not-ready; false")},
    "unknown-user": {"toml": "agent.user = 'nosuch'"},
    "broken-a": BROKEN,
    "broken-b": BROKEN,
    "slow-build": {"dockerfile": "RUN sleep 61", "toml": "environment.build_timeout_sec = 1"},
    "reads-a-private-variable": {"toml": "verifier.env = {X = '${DISPLAY}'}"},
}


@pytest.fixture(scope="module")
def ran(run_tasks):
    # Any other variable that is set but not allowed would stop the launch.
    env = {"EVALSITE_ALLOWED_ENV": "ALLOWED", "ALLOWED": "yes", "DISPLAY": "leaked"}
    return run_tasks(HONOURED | FAULTY, "-a", "oracle", "--retries", "1", env=env)


@pytest.mark.parametrize("name", HONOURED)
def test_is_honoured(ran, name):
    assert (ran[1][name]["outcome"], ran[1][name]["reason"]) == ("passed", ""), ran[0].log(ran[1][name]["id"])


@pytest.mark.parametrize(("name", "evidence"), [("unhealthy", "not-ready"), ("unknown-user", "nosuch")])
def test_a_failed_start_is_retried_and_then_an_error(ran, name, evidence):
    attempt = ran[1][name]
    assert (attempt["outcome"], attempt["reason"], attempt["number"]) == ("error", "environment_failed", 2)
    assert evidence in attempt["evidence"].lower()


def test_a_failed_build_is_tried_twice_for_the_image_not_for_each_trial(ran):
    site, attempts = ran
    both = [attempts["broken-a"], attempts["broken-b"]]
    assert [(attempt["reason"], attempt["number"]) for attempt in both] == [("build_failed", 1)] * 2
    assert all("cannot-build-this" in attempt["evidence"] for attempt in both)
    assert sum(site.log(attempt["id"]).count(b"Building the image") for attempt in both) == 2


def test_a_build_is_stopped_at_its_timeout(ran, engine):
    assert ran[1]["slow-build"]["reason"] == "build_failed"
    assert "within 1 s" in ran[1]["slow-build"]["evidence"]
    assert [found for found in engine.api.containers() if "sleep 61" in found["Command"]] == []


def test_a_task_that_reads_a_variable_that_is_not_allowed_is_left_out(ran):
    assert "reads-a-private-variable" not in ran[1]
