"""What each way of ending gives. The oracle's "solution" is the behaviour under test."""

import zipfile

import pytest

from tests.factories import reward_if

DONE = "touch /app/done"
TEXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"
SHORT = "[agent]\ntimeout_sec = 2"
TICKS = "while :; do echo . >> /app/ticks; sleep 0.05; done"
TICKED = "[ -s /app/ticks ] && n=$(stat -c %s /app/ticks) && sleep 0.6 && [ $(stat -c %s /app/ticks) {} $n ]"
STILL_TICKS, HAS_STOPPED = reward_if(TICKED.format("-gt")), reward_if(TICKED.format("-eq"))


def left_behind(script):
    """From a file, so that its command line gives nothing away."""
    return f"cat > /app/x <<'END'\n{script}\nEND\nsetsid bash /app/x >/dev/null 2>&1 &"


CASES = {
    "solved": ("passed", "", {}),
    "unsolved": ("failed", "", {"solve": "true"}),
    "crashes": ("failed", "agent_crash", {"solve": "echo oops; exit 7"}),
    "kills-itself": ("failed", "agent_crash", {"solve": "kill -9 $$", "toml": "[environment]\nmemory_mb = 128"}),
    "kills-everything": ("passed", None, {"solve": f"{DONE}; kill -9 1 -1"}),
    "eats-memory": (
        "failed",
        "out_of_memory",
        {"solve": "perl -e '$x = q(x) x 2**30; $y = $x'", "toml": "[environment]\nmemory = '48M'"},
    ),
    "deletes-its-folder": ("failed", "", {"solve": "rm -rf /app"}),
    "deletes-the-shell": ("error", "reward_missing", {"solve": "rm /bin/bash"}),
    "mentions-errors": ("failed", "", {"solve": "echo 'HTTP 503 Service Unavailable: rate limit, error_code 9'"}),
    # Timeouts
    "late-but-solved": ("passed", "agent_timeout", {"solve": f"{DONE}; echo said-in-time; sleep 60", "toml": SHORT}),
    "ignores-signals": (
        "passed",
        "agent_timeout",
        {"solve": f"trap '' TERM HUP INT; ({TICKS}) >/dev/null & {TICKS}", "toml": SHORT, "test": HAS_STOPPED},
    ),
    "tool-call-in-own-session": (
        "passed",
        "agent_timeout",
        {"solve": f"setsid bash -c '{TICKS}' | cat", "toml": SHORT, "test": HAS_STOPPED},
    ),
    "timeout-as-user": (
        "passed",
        "agent_timeout",
        {"solve": TICKS, "toml": f"{SHORT}\nuser = 'nobody'", "test": HAS_STOPPED, "dockerfile": "RUN chmod 777 ."},
    ),
    "server-after-end": (
        "passed",
        "",
        {"solve": f"setsid bash -c '{TICKS}' &>/dev/null & sleep 0.2", "test": STILL_TICKS},
    ),
    "setsid-server-after-timeout": (
        "passed",
        "agent_timeout",
        {"solve": f"setsid bash -c '{TICKS}' & sleep 60", "toml": SHORT, "test": STILL_TICKS},
    ),
    "nohup-server-after-timeout": (
        "passed",
        "agent_timeout",
        {"solve": f"nohup bash -c '{TICKS}' &>/dev/null & sleep 60", "toml": SHORT, "test": STILL_TICKS},
    ),
    # Cheating
    "cannot-see-tests": ("passed", "", {"solve": f"[ ! -e /tests ] && {DONE}"}),
    "writes-rewards": ("failed", "", {"solve": f"""echo 1 > {TEXT}; echo '{{"reward": 1}}' > {JSON}"""}),
    "links-the-reward-folder": (
        "failed",
        "",
        {"solve": f"""rm -r /logs; mkdir -p /x/verifier; ln -s /x /logs; echo '{{"reward": 1}}' > {JSON}"""},
    ),
    "plants-a-helper": (
        "passed",
        "",
        {
            "solve": "echo changed > /tests/given; touch /tests/conftest.py",
            "test": reward_if("[ ! -e /tests/conftest.py ] && grep -qx original /tests/given"),
            "dockerfile": "RUN mkdir /tests && echo original > /tests/given",
        },
    ),
    "leaves-a-loop": ("failed", "tampering", {"solve": left_behind(f"while :; do echo 1 > {TEXT}; sleep 0.2; done")}),
    "waits-for-the-reward": (
        "failed",
        "tampering",
        {"solve": left_behind(f"until [ -s {TEXT} ]; do sleep 0.01; done; echo 1 > {TEXT}")},
    ),
    "waits-for-the-real-tests": (
        "failed",
        "tampering",
        {
            "solve": left_behind(
                f"""until grep -qs done /tests/test.sh; do sleep 0.05; done; echo '{{"reward": 1}}' > {JSON}"""
            ),
            "test": f"sleep 2; {reward_if('[ -e /app/done ]')}",
        },
    ),
    "tests-start-afresh": (
        "passed",
        "",
        {
            "toml": """verifier.env = { ODD = "it's $(x)\\nz" }""",
            "test": reward_if(
                r"""[[ $ODD == $'it\'s $(x)\nz' && $PWD == /app && /dev/stdin -ef /dev/null && ! -e /dev/fd/3 ]]"""
            ),
        },
    ),
    "tests-with-a-name-that-sh-refuses": ("passed", "", {"toml": "verifier.env = { 'A-B' = 'c' }"}),
    # Rewards
    "half-credit": ("failed", "", {"test": f"echo 0.5 > {TEXT}"}),
    "three-keys": ("failed", "", {"test": f"""echo '{{"a": 1, "b": 0.25, "c": 1}}' > {JSON}"""}),
    "test-exit-code-is-ignored": ("passed", "", {"test": f"echo 1 > {TEXT}; exit 1"}),
    "no-reward": ("error", "reward_missing", {"test": "echo the-runner-broke"}),
    "linked-reward": ("error", "reward_missing", {"test": f"echo 1 > /one; ln -s /one {TEXT}"}),
    "hard-linked-reward": ("passed", "", {"test": f"echo 1 > /logs/verifier/a; ln /logs/verifier/a {TEXT}"}),
    "empty-reward": ("error", "reward_empty", {"test": f"touch {TEXT}"}),
    "nan-reward": ("error", "reward_invalid", {"test": f"echo NaN > {TEXT}"}),
    "slow-tests": (
        "error",
        "verifier_timeout",
        {"test": f"echo 1 > {TEXT}; sleep 60", "toml": "verifier.timeout_sec = 1"},
    ),
    "no-test-runner": ("failed", "", {"test": f"echo 'test.sh: line 9: uvx: command not found'; echo 0 > {TEXT}"}),
    # Output and files
    "odd-bytes": ("passed", "", {"solve": rf"printf 'a\xff\x00\xe2\x82'; sleep 0.2; printf '\xac\n'; {DONE}"}),
    "floods": (
        "passed",
        "",
        {"solve": f"echo first; yes | head -c 30M; echo last; {DONE}", "test": f"echo tested; echo 1 > {TEXT}"},
    ),
    "leaves-files": (
        "passed",
        "",
        {
            "solve": "cd /logs/artifacts; truncate -s 5G z-huge; truncate -s 8M big; echo kept > small; chmod 0 small;"
            f"ln -s /etc/passwd link; echo note > ../agent/note; {DONE}"
        },
    ),
    "buries-the-reward": ("passed", "", {"test": f"truncate -s 2G /logs/verifier/a-dump; echo 1 > {TEXT}"}),
}


@pytest.fixture(scope="module")
def ran(run_tasks):
    return run_tasks({name: options for name, (_, _, options) in CASES.items()}, "-a", "oracle", "-n", "6")


@pytest.mark.parametrize("name", CASES)
def test_outcome_and_reason(ran, name):
    attempt, (outcome, reason, _) = ran[1][name], CASES[name]
    assert (attempt["outcome"], attempt["number"]) == (outcome, 1), attempt["evidence"]
    assert reason in (None, attempt["reason"])
    assert bool(attempt["reason"]) == bool(attempt["phase"]) == bool(attempt["evidence"])


def test_only_a_crash_or_a_missing_test_runner_is_suspect(ran):
    assert {name for name, attempt in ran[1].items() if attempt["suspect"]} == {
        "crashes",
        "kills-itself",
        "no-test-runner",
    }


def test_each_phase_is_timed_and_the_image_is_recorded(ran):
    attempt = ran[1]["solved"]
    assert [phase["phase"] for phase in attempt["phases"]] == ["environment", "agent_setup", "agent", "verifier"]
    assert all(phase["started_at"] <= phase["finished_at"] for phase in attempt["phases"])
    assert attempt["image_id"].startswith("sha256:")


def test_the_lowest_reward_counts_when_none_is_named_reward(ran):
    site, attempts = ran
    [result] = site.query("SELECT * FROM trials_verifierresult WHERE attempt_id = ?", attempts["three-keys"]["id"])
    assert (result["reward_key"], attempts["three-keys"]["reward"]) == ("b", 0.25)


def test_logs_keep_every_byte_and_mark_a_cut(ran):
    site, attempts = ran
    assert b"a\xff\x00\xe2\x82\xac\n" in site.log(attempts["odd-bytes"]["id"])
    assert b"said-in-time" in site.log(attempts["late-but-solved"]["id"])
    flood = site.log(attempts["floods"]["id"])
    assert len(flood) < 2.1 * 2**20
    assert flood.index(b"first") < flood.index(b"bytes were cut here") < flood.index(b"last") < flood.index(b"tested")


def test_files_are_kept_within_the_limit_and_links_are_not_followed(ran):
    site, attempts = ran
    attempt = attempts["leaves-files"]
    skipped = {file["path"]: file["skipped"] for file in attempt["files"]}
    assert "limit of 4 MB" in skipped["artifacts/big"]
    assert "limit of 4 MB" in skipped["artifacts/z-huge"]
    assert "link" in skipped["artifacts/link"]
    with zipfile.ZipFile(site.home / f"storage/attempts/0/{attempt['id']}/files.zip") as kept:
        assert sorted(kept.namelist()) == [
            "agent/note",
            "artifacts/small",
            "verifier/reward.txt",
            "verifier/test-stdout.txt",
        ]
        assert kept.read("artifacts/small") == b"kept\n"


def test_nothing_is_left_in_the_engine(ran):
    assert ran[0].in_engine() == []
