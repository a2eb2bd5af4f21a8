"""One job, whose tests are then changed and run again by a worker that is killed in the middle."""

import json
from contextlib import closing

import pytest

from tests.factories import reward_if, write_task
from tests.harness import wait_for

pytestmark = pytest.mark.slow

KEY = "made-up-key-0123456789"
ALWAYS, NEVER = reward_if("true"), reward_if("false")
STEPS = "[[steps]]\nname = 'a'\nmin_reward = 1\n[[steps]]\nname = 'b'"


def steps(first, second):
    files = {"instruction.md": None, "tests/test.sh": None, "solution/solve.sh": None}
    for name, test in (("a", first), ("b", second)):
        files |= {
            f"steps/{name}/instruction.md": "Go on.",
            f"steps/{name}/solution/solve.sh": f"#!/bin/bash\necho {name} > /app/latest",
            f"steps/{name}/tests/test.sh": f"#!/bin/bash\n{test}",
        }
    return {"toml": STEPS, "files": files}


def twice(options, before, after):
    return {**options, "test": before}, {**options, "test": after}


TASKS = {
    "mended": twice({"solve": "date +%N >> /app/runs; exit 3"}, NEVER, reward_if("[ $(wc -l < /app/runs) = 1 ]")),
    # The first tests leave a file, which the snapshot must not have.
    "stricter": twice({}, f"touch /app/late; {ALWAYS}", f"sleep 1; {reward_if('[ -e /app/late ]')}"),
    "spoiled": twice({}, ALWAYS, "true"),
    "awkward": twice(
        {
            "toml": "environment.env = {SERVICE_KEY = '${MY_KEY}'}",
            "dockerfile": "RUN mkdir /tests && echo right > /tests/baked\nENV PLAIN=kept\nVOLUME /data\n",
            "solve": "echo saved > /data/file; echo wrong > /tests/baked",
        },
        "true",
        reward_if('[ "$(cat /data/file /tests/baked | xargs) $PLAIN ${#SERVICE_KEY}" = "saved right kept 22" ]'),
    ),
    "served": twice(
        {
            "dockerfile": 'ENTRYPOINT ["sh", "-c", "rm -f /app/done; exec \\"$@\\"", "-"]\n',
            "solve": "touch /app/done; setsid sleep 900 >/dev/null 2>&1 & echo $! > /app/pid",
        },
        reward_if("kill -0 $(cat /app/pid)"),
        "ls /app/done; " + reward_if("grep -q 900 /proc/$(cat /app/pid)/cmdline"),
    ),
    "apart": twice(
        {
            "toml": "artifacts = ['/app/tool']\nverifier.environment_mode = 'separate'",
            "solve": "echo 'echo 42' > /app/tool; chmod +x /app/tool",
        },
        NEVER,
        reward_if("[ $(/app/tool) = 42 ]"),
    ),
    "stepped": (
        steps(ALWAYS, NEVER),
        steps(reward_if("grep -q a /app/latest"), reward_if("grep -q b /app/latest")),
    ),
}


def snapshots_in(site):
    with closing(site.engine()) as client:
        images = client.api.images(f"evalsite-{site.label}-snapshots")
        return [(client.api.inspect_image(image["Id"]), client.api.history(image["Id"])) for image in images]


@pytest.fixture(scope="module")
def regraded(new_site, engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    with closing(new_site(EVALSITE_ALLOWED_ENV="MY_KEY", MY_KEY=KEY)) as site:
        for name, (before, _) in TASKS.items():
            write_task(folder, name, **before)
        site.run("run", "-p", folder, "-a", "oracle", "--snapshots", "--job-name", "job", expect=3)
        site.before = {attempt["task"]: attempt["outcome"] for attempt in site.attempts()}
        site.images = snapshots_in(site)

        for name, (_, after) in TASKS.items():
            write_task(folder, name, **after)
        doomed = site.start("worker")
        wait_for(lambda: site.query("SELECT 1 FROM trials_worker WHERE pid = ?", doomed.pid))
        command = site.start("regrade", "job")
        wait_for(lambda: any("regrade" in name for name in site.in_engine()))
        doomed.kill()
        doomed.wait()
        site.start("worker")
        assert command.wait(240) == 3, command.output.read_text()

        site.said = command.output.read_text()
        site.after = {attempt["task"]: attempt for attempt in site.attempts()}
        yield site


@pytest.mark.parametrize(
    ("task", "before", "after", "reason"),
    [
        ("mended", "failed", "passed", "agent_crash"),
        ("stricter", "passed", "failed", ""),
        ("spoiled", "passed", "error", "reward_missing"),
        ("awkward", "error", "passed", ""),
        ("served", "passed", "passed", ""),
        ("apart", "failed", "passed", ""),
        ("stepped", "failed", "passed", ""),
    ],
)
def test_each_verdict(regraded, task, before, after, reason):
    attempt = regraded.after[task]
    assert (regraded.before[task], attempt["outcome"], attempt["reason"]) == (before, after, reason), regraded.said


def test_no_agent_ran_and_the_old_results_stay(regraded):
    assert len(regraded.attempts()) == len(TASKS)
    old, new = regraded.query(
        "SELECT * FROM trials_verifierresult WHERE attempt_id = ? ORDER BY id", regraded.after["mended"]["id"]
    )
    assert [(one["rewards"], one["superseded"]) for one in (old, new)] == [({"reward": 0}, 1), ({"reward": 1}, 0)]
    assert len({old["tests_digest"], new["tests_digest"], ""}) == 3
    assert "6 trials regraded; 6 verdicts changed. 1 task kept the former tests." in regraded.said


def test_the_killed_workers_turns_were_taken_again_and_its_containers_removed(regraded):
    assert regraded.query("SELECT 1 FROM trials_regradedattempt WHERE tries > 1")
    wait_for(lambda: not [name for name in regraded.in_engine() if name.startswith("/")])


def test_no_key_is_in_a_snapshot_and_a_separate_verifier_needs_none(regraded):
    assert len(regraded.images) == len(TASKS) - 1 + 1  # none for `apart`, two for `stepped`
    assert "PLAIN=kept" in json.dumps(regraded.images)
    assert KEY not in json.dumps(regraded.images)


def test_a_failure_without_its_server_counts_only_on_a_persons_word(regraded):
    assert "a snapshot holds files, not running servers, and the first run also had sleep 900" in regraded.said
    assert "passed → failed" in regraded.run("regrade", "job", "-i", "served", "--files-only", expect=3).stdout
    [result] = regraded.query("SELECT output FROM trials_verifierresult ORDER BY id DESC LIMIT 1")
    assert result["output"].startswith("/app/done\n")  # the entry point did not run again


def test_pruning_frees_the_engine_and_keeps_the_verdicts(regraded):
    assert "Pruned 7 snapshots" in regraded.run("regrade", "job", "--prune").stdout
    wait_for(lambda: not regraded.query("SELECT 1 FROM trials_snapshot WHERE in_engine"))
    assert snapshots_in(regraded) == []
    assert "the snapshot was pruned" in regraded.run("regrade", "job", "--all", "-i", "mended", expect=2).stderr
    assert regraded.query("SELECT outcome FROM trials_trial WHERE id = ?", regraded.after["mended"]["trial_id"]) == [
        {"outcome": "passed"}
    ]
