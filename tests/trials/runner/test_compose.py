"""Tasks with several services, through Docker Compose on a real engine."""

import signal

import pytest
import yaml

from tests.factories import reward_if, write_task
from tests.harness import wait_for
from tests.trials.runner.writing import (
    CLIENT,
    FETCH,
    IMAGE,
    summary_if,
    web_service,
    with_compose,
    write_all,
    write_terminal_bench_task,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("compose")]

SLEEPS = {"image": IMAGE, "command": ["sleep", "infinity"]}
AFTER_WEB = {"depends_on": {"web": {"condition": "service_healthy"}}}
# What two trials at once would fight over.
FIXED_NAMES = with_compose(
    {
        "services": {
            "main": {**AFTER_WEB, "volumes": ["./data:/data", "shared:/shared"]},
            "web": web_service(container_name="fixed", ports=["18080:80"], volumes=["./data/answer:/answer:ro"]),
        },
        "volumes": {"shared": {"name": "fixed"}},
        "networks": {"default": {"name": "fixed"}},
    },
    files={"environment/data/answer": "hello, file\n"},
    toml="[environment]\ncpus = 0.5\nmemory_mb = 96",
    solve=f"{FETCH}echo . | tee -a /data/mine >> /shared/mine; (get web; get fixed) > got",
    test=reward_if(
        "[ $(grep -c 'hello, file' got) = 2 ] && [ $(cat /data/mine /shared/mine | wc -l) = 2 ]"
        f" && grep -qsx {96 << 20} /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    ),
)
TASKS = {
    "twin-a": FIXED_NAMES,
    "twin-b": FIXED_NAMES,
    "variables": with_compose(
        {
            "services": {
                "main": {
                    "environment": ["A=${ALLOWED}", "B=${DISPLAY:-hidden}", "DISPLAY", "DOCKER_HOST", "C=${OWN}$$x"],
                    "build": {"args": {"WORD": "${FROM_DOTENV}"}},
                }
            }
        },
        files={"environment/.env": "FROM_DOTENV=built"},
        dockerfile="ARG WORD\nRUN echo $WORD > word",
        toml="environment.env = {OWN = 'a \"b\" $c', PATH = '/usr/bin:/bin:/nowhere'}",
        test=reward_if("""[ "$A $B $DISPLAY$DOCKER_HOST$C $OWN $(<word)" = 'yes hidden a "b" $c$x a "b" $c built' ]"""),
    ),
    "collects-from-a-sidecar": with_compose(
        {"services": {"db": {"build": "./db", "volumes": ["${HOST_AGENT_LOGS_PATH}:/seen"]}}},
        files={"environment/db/Dockerfile": f'FROM {IMAGE}\nRUN rm /bin/bash\nCMD ["sleep", "infinity"]'},
        toml="artifacts = [{source = '/dump', service = 'db'}]\nverifier.environment.docker_image = ''\n"
        "verifier.collect = [{service = 'db', command = 'cp /seen/note /dump'}]",
        solve="echo noted > /logs/agent/note",
        test=reward_if("grep -qx noted /dump"),
    ),
    "cannot-start": with_compose(
        {
            "services": {
                "web": {**SLEEPS, "volumes": ["kept:/v"]},
                "bad": {"image": IMAGE, "command": ["/no-such-program"]},
            },
            "volumes": {"kept": None},
        }
    ),
    "crashes": with_compose(
        {"services": {"main": AFTER_WEB, "web": web_service(command=["sh", "-c", "echo last-words; exit 5"])}}
    ),
    "hides-its-privilege": with_compose({"services": {"main": {"volumes": ["${UNSET:-/etc}:/host"]}}}),
    "asks-for-the-host": with_compose({"services": {"main": {"volumes": ["/etc:/host:ro"]}}}),
}


@pytest.fixture(scope="module")
def ran(run_folder, tmp_path_factory):
    folder = write_all(tmp_path_factory.mktemp("tasks"), TASKS)
    services = {"client": {**CLIENT, "depends_on": ["web"]}, "web": web_service()}
    write_terminal_bench_task(
        folder,
        "terminal-bench",
        solve=f"{FETCH}reaches web && touch /logs/done",
        test=summary_if("[[ -e /logs/done && -e $TEST_DIR/given ]]"),
        files={"docker-compose.yaml": yaml.safe_dump({"services": services})},
    )
    return run_folder(folder, env={"EVALSITE_ALLOWED_ENV": "ALLOWED", "ALLOWED": "yes", "DISPLAY": "leaked"})


@pytest.mark.parametrize("name", ["twin-a", "twin-b", "variables", "collects-from-a-sidecar", "terminal-bench"])
def test_passes(ran, name):
    ran.check(name, "passed")


@pytest.mark.parametrize(
    ("name", "evidence"),
    [("cannot-start", "no-such-program"), ("crashes", "last-words"), ("hides-its-privilege", "host's /etc")],
)
def test_a_failed_start_says_why(ran, name, evidence):
    ran.check(name, "error", "environment_failed")
    assert evidence in ran[name]["evidence"]


def test_a_task_that_plainly_asks_for_the_host_is_left_out(ran):
    assert "asks-for-the-host" not in ran.attempts
    assert "trusted" in ran.said


def test_everything_is_removed_and_the_tasks_files_are_untouched(ran):
    assert ran.site.in_engine() == []
    assert list(ran.site.home.glob("cache/task-files/*/environment/data/answer"))
    assert not list(ran.site.home.glob("cache/task-files/*/environment/data/mine"))


def test_a_trusted_dataset_gets_what_it_asks_for(run_folder, tmp_path):
    options = with_compose({"services": {"main": {"cap_add": ["SYS_NICE"]}}}, solve="nice -n -1 nice > niceness")
    write_task(tmp_path / "trusted", "nice", test=reward_if("[ $(<niceness) -lt $(nice) ]"), **options)
    run_folder.site.python(
        "from trials import models\nfrom trials.datasets import versions\n"
        f"versions.add({str(tmp_path / 'trusted')!r})\n"
        "models.Dataset.objects.filter(name='trusted').update(trusted=True)"
    )
    run_folder(tmp_path / "trusted").check("nice", "passed")


def test_a_worker_without_compose_says_what_to_do(run_folder, tmp_path):
    ready = f"[environment]\ndocker_image = '{IMAGE}'\nworkdir = '/app'"
    for name, services in {"needs-it": {"other": SLEEPS}, "ordinary": {"main": {"environment": {"A": "b"}}}}.items():
        write_task(tmp_path / "set", name, **with_compose({"services": services}, toml=ready))
    ran = run_folder(tmp_path / "set", env={"PATH": str(tmp_path)})
    assert "Install Docker Compose" in ran["needs-it"]["evidence"]
    ran.check("ordinary", "passed")


def test_the_sweep_removes_a_project_after_kill_9(site, engine, tmp_path):
    document = {"services": {"other": {**SLEEPS, "volumes": ["kept:/v", "./Dockerfile:/f"]}}, "volumes": {"kept": None}}
    write_task(tmp_path, "task", **with_compose(document, solve="echo under-way; sleep 600"))
    run = site.start("run", "-p", tmp_path / "task", "-a", "oracle", "--retries", "0", "--job-name", "killed")
    wait_for(lambda: (attempts := site.attempts()) and b"under-way" in site.log(attempts[0]["id"]), 300)
    run.send_signal(signal.SIGKILL)
    run.wait()
    assert len(site.in_engine()) == 5
    site.run("resume", "killed", expect=3)
    assert site.in_engine() == []
