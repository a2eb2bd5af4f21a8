"""Images, servers and graders as people write them, on a real engine. Each task's tests check what it is named for."""

import pytest
import yaml

from tests.factories import reward_if
from tests.trials.runner.writing import CLIENT, IMAGE, summary_if, with_compose, write_all, write_terminal_bench_task

pytestmark = pytest.mark.slow

TEXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"
SEPARATE = "verifier.environment_mode = 'separate'\n"
# Far more than a pipe holds, so that a server whose output no one reads would block.
CHATTY = "bash -c 'while printf %65536s; do echo . >> /app/served; sleep 0.05; done'"
SERVES = "sleep 4 && n=$(wc -l < /app/served) && sleep 1.5 && [ $(wc -l < /app/served) -gt $n ]"
REAPS = "pid=$(setsid sleep 500 >/dev/null 2>&1 & echo $!) && kill $pid && sleep 0.5 && [ ! -e /proc/$pid ]"
WAS_READY = "[ -e /tmp/ready ] && touch done"
BYSTANDER = "setsid sleep 400 >/dev/null 2>&1 &"
NO_BASH = "RUN rm /bin/bash"


def entered(script, dockerfile="", files=None, **options):
    """A task whose image has this script as its entry point."""
    files = {"environment/enter": f"#!/bin/bash\n{script}\n", **(files or {})}
    return {"dockerfile": f'COPY --chmod=755 enter /\nENTRYPOINT ["/enter"]\n{dockerfile}', "files": files, **options}


def composed(main=None, **options):
    """With a setting that only Compose can give."""
    return with_compose({"services": {"main": {"hostname": "box", **(main or {})}}}, **options)


def in_steps(toml="", files=None, **steps):
    files = {"instruction.md": None, **(files or {})}
    for name, (solve, test) in steps.items():
        files[f"steps/{name}/instruction.md"] = "Go on."
        files[f"steps/{name}/solution/solve.sh"] = f"#!/bin/bash\n{solve}"
        files[f"steps/{name}/tests/test.sh"] = f"#!/bin/bash\n{test}"
    return {"toml": toml + "".join(f"[[steps]]\nname = '{name}'\n" for name in steps), "files": files}


SLOW_TO_BE_HEALTHY = entered(
    '(sleep 3; touch /tmp/ready) &\nexec "$@"', 'HEALTHCHECK CMD ["test", "-e", "/tmp/ready"]', solve=WAS_READY
)
REJECTS_ARGUMENTS = entered("[ $# = 0 ] || exit 64\ntouch /tmp/ready", "CMD []", solve=WAS_READY)
# Keeps the reward up to date all the time, and a log beside it.
OWN_GRADER = (
    f"while sleep 0.1; do [ -e /app/done ] && r=1 || r=0; echo '{{\"reward\": '$r'}}' > /tmp/r; mv /tmp/r {JSON};"
    " echo graded >> /logs/verifier/grader.log; done"
)

PASSES = {
    "plain-server": {"solve": f"{CHATTY} &", "test": reward_if(SERVES)},
    "nohup-server-after-a-timeout": {
        "solve": f"nohup {CHATTY} & sleep 90",
        "toml": "agent.timeout_sec = 2",
        "test": reward_if(SERVES),
    },
    "reaps": {"test": reward_if(REAPS)},
    "finds-no-helper-by-its-words": {
        "solve": "touch done # a-rare-word",
        "test": reward_if("! grep -qsE 'solv[e].sh|kill_session[s]' /proc/[0-9]*/cmdline"),
    },
    "waits-for-all-children": {"files": {"solution/solve.sh": "#!/usr/bin/perl\n1 while wait > 0; `touch done`"}},
    "healthy-in-time": SLOW_TO_BE_HEALTHY,
    "shell-form": {"dockerfile": "ENTRYPOINT touch /tmp/ready", "solve": WAS_READY},
    "entry-point-fails": {"dockerfile": 'ENTRYPOINT ["false"]'},
    "rejects-arguments": REJECTS_ARGUMENTS,
    "sets-up-for-long": entered('sleep 8; touch /tmp/ready; exec "$@"', "USER nobody\nWORKDIR /tmp", solve=WAS_READY)
    | {"test": reward_if("[ -e done ]")},
    "sets-up-without-exec": entered('sleep 8; touch /tmp/ready\n  "$@"', solve=WAS_READY),
    "foreground-server-is-stopped": entered(
        "echo $$ | tee /tmp/pid >> /tmp/starts; exec sleep 300",
        solve="kill -INT $(cat /tmp/pid); sleep 1",
        test=reward_if(f"[ ! -e /proc/$(cat /tmp/pid) ] && [ $(wc -l < /tmp/starts) = 1 ] && {REAPS}"),
    ),
    "grader-runs-beside-the-agents-server": entered(
        f'({OWN_GRADER}) &\nexec "$@"', solve=f"touch done; {BYSTANDER}", test="sleep 1"
    ),
    "grader-in-the-image-writes-both-files": {
        "dockerfile": "COPY grade /",
        "files": {"environment/grade": f"""echo 1 > {TEXT}; echo '{{"reward": 1}}' > {JSON}"""},
        "solve": BYSTANDER,
        "test": "bash /grade",
    },
    "only-what-was-planted-goes": {
        "dockerfile": "RUN mkdir -p /tests/empty /logs/verifier && cd /tests && echo a > key && ln -s key link"
        " && ln key twin && chown 7 key && chmod 600 key && touch -d @1000 key /logs/verifier/given",
        "toml": "verifier.collect = [{command = 'cat /tests/key > /logs/verifier/requests.log'}]",
        "solve": "echo b > /tests/key; touch /tests/planted /logs/verifier/planted",
        "test": reward_if(
            "cd /tests && [[ -d empty && -L link && key -ef twin && $(stat -c %u-%a-%Y key) = 7-600-1000 ]]"
            " && [ ! -e planted ] && cd /logs/verifier && grep -qx a requests.log && [[ -e given && ! -e planted ]]"
        ),
    },
    "reads-its-own-output": {"test": f"echo 3 passed; {reward_if('grep -qx 3.passed /logs/verifier/test-stdout.txt')}"},
    "half-a-template": {
        "toml": "verifier.env = {T = 'Hello ${name}'}",
        "test": reward_if("""[ "$T" = 'Hello ${name}' ]"""),
    },
    "artifacts-as-they-were": {
        "toml": f"{SEPARATE}artifacts = ['/app/out', '/logs/verifier']\n"
        "verifier.collect = [{command = 'touch /logs/verifier/requests.log'}]",
        "solve": "mkdir -m 750 out; install -m 600 -o 7 /dev/null out/key; touch -d @1000 out/key out",
        "test": reward_if(
            "[[ $(stat -c %a-%u-%Y out out/key | xargs) = '750-0-1000 600-7-1000' && -e /logs/verifier/requests.log ]]"
        ),
    },
    "deleted-and-linked-artifacts": {
        "toml": f"{SEPARATE}artifacts = ['/app/out', '/app/old']",
        "dockerfile": "RUN touch old",
        "solve": "rm old; mkdir out; touch out/a; ln -s /app/out/a out/near; ln -s /app/out/../../tests out/far",
        "test": reward_if("[[ ! -e old && -e out/near && ! -L out/far ]]"),
    },
    "private-files": {
        "dockerfile": "RUN chown nobody .\nUSER nobody",
        "files": {"tests/data/expected": "a", "solution/answer": "a"},
        "solve": "cat /solution/answer > answer",
        "test": reward_if("cmp answer /tests/data/expected"),
    },
    "separate-verifier-gets-healthy": SLOW_TO_BE_HEALTHY
    | {"toml": SEPARATE, "test": reward_if(f"[ -e /tmp/ready ] && {REAPS}")},
    "a-steps-set-up-is-the-tasks-own": in_steps(
        files={"steps/a/workdir/setup.sh": f"mkdir /tests; touch /tests/given; ({OWN_GRADER}) &>/dev/null &"},
        a=(f"touch done; {BYSTANDER}", "sleep 1"),
        b=("[[ -e /tests/given && ! -e /tests/test.sh ]] || rm done", "sleep 1"),
    ),
}
COMPOSE_PASSES = {
    "compose-server": composed(solve=f"{CHATTY} &", test=reward_if(f"{SERVES} && {REAPS}")),
    "compose-rejects-arguments": composed(**REJECTS_ARGUMENTS),
    "compose-older-template": composed(
        {
            "environment": ["TEST_DIR=${TEST_DIR}", "EXTRA=<${NEVER_SET}>"],
            "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}},
        },
        test=reward_if('[ "$TEST_DIR $EXTRA" = "/tests <>" ]'),
    ),
    "compose-sidecar-logs": with_compose(
        {
            "services": {
                "main": {"volumes": ["./enter:/tests/given:ro"]},
                "api": {
                    "image": IMAGE,
                    "command": ["sh", "-c", "echo GET > /out/requests.log; sleep infinity"],
                    "volumes": ["${HOST_VERIFIER_LOGS_PATH}:/out"],
                },
            }
        },
        files={"environment/enter": "given"},
        solve=f"""echo '{{"reward": 0}}' > {JSON}; {BYSTANDER}""",
        test=reward_if("grep -qx GET /logs/verifier/requests.log && grep -qx given /tests/given"),
    ),
}
FORGER = f"echo 'while sleep 0.1; do echo 1 > {TEXT}; done' > x; setsid bash x &>/dev/null &"
FAULTS = {
    "set-up-without-exec-breaks": ("environment_failed", "exited with 1", entered("set -e; false; $*")),
    "never-healthy": (
        "environment_failed",
        "still-loading",
        {"dockerfile": "HEALTHCHECK --interval=1s --retries=2 CMD echo still-loading; false"},
    ),
    "set-up-breaks": ("environment_failed", "no-database", entered('set -e; echo no-database; false; exec "$@"')),
    "no-bash": ("environment_failed", "The image has no bash", {"dockerfile": NO_BASH}),
    "forger-beside-the-tasks-server": ("tampering", "reward.txt", entered('sleep 300 &\nexec "$@"', solve=FORGER)),
    "forger-with-a-helpers-name": (
        "tampering",
        "reward.txt",
        {"solve": FORGER.replace("'while", "'printf evalsite-relay > /proc/$$/comm; while")},
    ),
    "steps-of-points": (
        "reward_invalid",
        "points = 2",
        in_steps(a=("", f"""echo '{{"points": 2}}' > {JSON}"""), b=("", f"""echo '{{"points": 0}}' > {JSON}""")),
    ),
}
COMPOSE_FAULTS = {
    "compose-no-bash": ("environment_failed", "The image has no bash", composed(dockerfile=NO_BASH)),
    "compose-command-fails": ("environment_failed", "exited with 5", composed({"command": "sh -c 'exit 5'"})),
    "compose-other-platform": (
        "build_failed",
        "",
        with_compose({"services": {"other": {"image": IMAGE, "platform": "linux/no-such-processor"}}}),
    ),
}


@pytest.fixture(scope="module")
def ran(run_folder, tmp_path_factory):
    tasks = PASSES | {name: options for name, (_, _, options) in FAULTS.items()}
    folder = write_all(tmp_path_factory.mktemp("tasks"), tasks)
    for private in ("tests/data", "tests/data/expected", "solution/answer"):
        (folder / "private-files" / private).chmod(0o700)
    test = summary_if(f"[ -e done ] && {SERVES} && {REAPS}")
    files = {"enter": SLOW_TO_BE_HEALTHY["files"]["environment/enter"]}
    solve, dockerfile = f"{WAS_READY}; nohup {CHATTY} &", SLOW_TO_BE_HEALTHY["dockerfile"]
    write_terminal_bench_task(folder, "terminal-bench", solve, test, dockerfile=dockerfile, files=files)
    return run_folder(folder, "-n", "6")


@pytest.fixture(scope="module")
def ran_with_compose(compose, run_folder, tmp_path_factory):
    tasks = COMPOSE_PASSES | {name: options for name, (_, _, options) in COMPOSE_FAULTS.items()}
    crashes = {"image": IMAGE, "command": ["sh", "-c", "until [ -e /out/go ]; do sleep 0.1; done; exit 3"]}
    crashes["volumes"] = ["${HOST_AGENT_LOGS_PATH}:/out"]
    tasks["service-crashes"] = with_compose({"services": {"db": crashes}}, solve="touch /logs/agent/go; sleep 2")
    folder = write_all(tmp_path_factory.mktemp("tasks"), tasks)
    files = {
        "docker-compose.yaml": yaml.safe_dump({"services": {"client": {**CLIENT, "hostname": "box"}}}),
        "enter": '#!/bin/bash\n(sleep 8; touch /tmp/ready) &\nexec "$@"',
    }
    write_terminal_bench_task(
        folder, "terminal-bench", WAS_READY, dockerfile=SLOW_TO_BE_HEALTHY["dockerfile"], files=files
    )
    return run_folder(folder)


@pytest.mark.parametrize("name", [*PASSES, "terminal-bench"])
def test_passes(ran, name):
    ran.check(name, "passed", "agent_timeout" if "timeout" in name else "")


@pytest.mark.parametrize("name", FAULTS)
def test_does_not_pass_and_says_why(ran, name):
    reason, evidence, _ = FAULTS[name]
    ran.check(name, "failed" if reason == "tampering" else "error", reason)
    assert evidence in ran[name]["evidence"]


def test_the_log_has_the_tests_output_and_a_failed_entry_point(ran):
    assert "3 passed" in ran.log("reads-its-own-output")
    assert "ENTRYPOINT exited with 1" in ran.log("entry-point-fails")


@pytest.mark.parametrize("name", [*COMPOSE_PASSES, "terminal-bench"])
def test_passes_with_compose(ran_with_compose, name):
    ran_with_compose.check(name, "passed")


@pytest.mark.parametrize("name", COMPOSE_FAULTS)
def test_a_compose_task_that_cannot_start_says_why(ran_with_compose, name):
    reason, evidence, _ = COMPOSE_FAULTS[name]
    ran_with_compose.check(name, "error", reason)
    assert evidence in ran_with_compose[name]["evidence"]


def test_a_failure_beside_a_crashed_service_is_suspect(ran_with_compose):
    ran_with_compose.check("service-crashes", "failed")
    assert ran_with_compose["service-crashes"]["suspect"] == "The service db exited with 3"


def test_a_regrade_finds_what_the_first_tests_found(run_folder, tmp_path):
    names = ("healthy-in-time", "only-what-was-planted-goes", "artifacts-as-they-were", "deleted-and-linked-artifacts")
    tasks = {name: PASSES[name] for name in names}
    folder = write_all(tmp_path / "regraded", {name: {**options, "test": "true"} for name, options in tasks.items()})
    first = run_folder(folder, "--snapshots")
    assert {attempt["reason"] for attempt in first.attempts.values()} == {"reward_missing"}
    write_all(folder, tasks)
    job = first["healthy-in-time"]["job"]
    said = run_folder.site.run("regrade", job, expect=None).stdout
    assert [attempt["outcome"] for attempt in run_folder.site.attempts(job)] == ["passed"] * len(names), said
