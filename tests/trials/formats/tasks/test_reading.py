"""What task files are read as, and what is refused. No engine is needed."""

import pytest
import yaml

from tests.factories import entry_spec, job_spec, write_task
from tests.trials.runner.writing import CLIENT, IMAGE, with_compose, write_terminal_bench_task
from trials.datasets import versions
from trials.formats import parsers
from trials.formats.rewards import NoReward
from trials.formats.tasks.discovery import read_task
from trials.formats.tasks.spec import BrokenTask
from trials.jobs.launch import lockfile, planning
from trials.runner.terminal import key_bytes

BANNER = "=========== short test summary info ===========\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def harbor(tmp_path, **options):
    return read_task(write_task(tmp_path, "task", **options), "task")


def terminal_bench(tmp_path, **options):
    return read_task(write_terminal_bench_task(tmp_path, "task", **options), "task")


def test_older_spellings_mean_the_same(tmp_path):
    older = "version = '1.0'\n[environment]\nmemory = '2G'\nstorage = '10G'\nallow_internet = false"
    newer = "[environment]\nmemory_mb = 2048\nstorage_mb = 10240\nnetwork_mode = 'no-network'"
    assert harbor(tmp_path, toml=older) == harbor(tmp_path, toml=newer)


def test_mcp_servers_and_skills_reach_the_agent(tmp_path):
    server = "{name = 'm', transport = 'http', url = 'http://m/', headers = {Authorization = 'Bearer ${T}'}}"
    spec = harbor(tmp_path, toml=f"[environment]\nskills_dir = '/skills'\nmcp_servers = [{server}]")
    assert (spec.skills_dir, spec.mcp_servers[0].transport, spec.unsupported) == ("/skills", "streamable-http", [])
    assert spec.variable_templates == ["Bearer ${T}"]


def test_only_a_whole_value_of_env_is_a_template(tmp_path):
    spec = harbor(tmp_path, toml="[verifier.env]\nT = 'Hello ${name}'\nKEY = '${JUDGE_KEY:-}'")
    assert spec.variable_templates == ["${JUDGE_KEY:-}"]


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[agent]\nallowed_hosts = ['a.test']", "allowed_hosts needs"),
        ("[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['https://a.test']", "no scheme"),
        ("[agent]\nuser\xa0= 'a'", "Line 2 has a no-break space"),
        ("[[steps]]\nname = '../up'", "name of a folder"),
        ("[[steps]]\nname = 'a'\n[[steps]]\nname = 'A'", "same name"),
        ("[[steps]]\nname = 'a'", "steps/a/instruction.md: is missing"),
        ("artifacts = ['/app/../etc']", "must not hold"),
        ("artifacts = [{source = '/x', service = 'db'}]", "no Compose file has"),
        ("[verifier]\nenvironment_mode = 'shared'\nenvironment = {}", "leaves no use"),
        ("environment.mcp_servers = [{name = 'm'}]", "needs a url"),
    ],
)
def test_a_fault_in_task_toml_is_named(tmp_path, toml, cause):
    with pytest.raises(BrokenTask, match=cause):
        harbor(tmp_path, toml=toml)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("task.yaml", "", "is empty"),
        ("task.yaml", "- a list", "keys with values"),
        ("task.yaml", "instruction: [", "not valid YAML.*line 1"),
        ("task.yaml", "instruction: ' '", "instruction: .*is empty"),
        ("task.yaml", "instruction: x\nparser_name: junit", "parser_name"),
        ("task.yaml", f"instruction: x\n{BOMB}tags: *a40", "more than 100,000 values"),
        ("task.yaml", "instruction: " + "[" * 5000, "nests too deeply"),
        ("docker-compose.yaml", "services: {client: {image: x}}", "no service with container_name"),
        ("docker-compose.yaml", "services:", "services: must hold"),
        ("docker-compose.yaml", None, "docker-compose.yaml: is missing"),
        ("run-tests.sh", None, "run-tests.sh: is missing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_in_a_terminal_bench_task_is_named(tmp_path, file, text, cause):
    with pytest.raises(BrokenTask, match=cause):
        terminal_bench(tmp_path, files={file: text})


def test_a_terminal_bench_task_has_its_formats_defaults(tmp_path):
    spec = terminal_bench(tmp_path, settings={"difficulty": "easy", "tags": ["a"], "max_test_timeout_sec": None})
    assert (spec.agent.timeout_sec, spec.verifier.timeout_sec, spec.verifier.parser) == (360, 60, "pytest")
    assert (spec.difficulty, spec.tags, spec.environment.env) == ("easy", ["a"], {"TEST_DIR": "/tests"})


@pytest.mark.parametrize(
    ("more", "needs_compose"),
    [
        ({}, False),
        ({"ports": ["80:80"], "working_dir": "/srv"}, False),
        ({"tmpfs": ["/root"]}, True),
        ({"command": ["sh", "-c", "serve & sleep infinity"]}, True),
        ({"environment": ["A=${B:-c}"]}, True),
        ({"volumes": ["./data:/data"]}, True),
        ({"build": {"context": "..", "dockerfile": "Dockerfile"}}, True),
    ],
)
def test_one_ordinary_service_needs_no_compose(tmp_path, more, needs_compose):
    files = {"docker-compose.yaml": yaml.safe_dump({"services": {"client": CLIENT | more}})}
    assert bool(terminal_bench(tmp_path, files=files).environment.compose) == needs_compose


@pytest.mark.parametrize(
    ("service", "top", "need"),
    [
        ({"privileged": True}, {}, "privileged mode"),
        ({"network_mode": "host"}, {}, "host networking"),
        ({"network_mode": "bridge"}, {}, "not the task's own"),
        ({"pid": "host"}, {}, "pid namespace"),
        ({"volumes": ["/var/run/docker.sock:/s"]}, {}, "Docker socket"),
        ({"volumes": ["../../..:/up"]}, {}, "mount of the host"),
        ({"volumes": ["~/.ssh:/keys"]}, {}, "mount of the host"),
        ({"volumes": ["./link:/linked"]}, {}, "mount of the host"),
        ({"volumes": ["/evalsite-logs/../etc:/x"]}, {}, "mount of the host"),
        ({"volumes": [{"type": "bind", "source": "/", "target": "/x"}]}, {}, "mount of the host"),
        ({"volumes": ["v:/v"]}, {"volumes": {"v": {"driver_opts": {"o": "bind", "device": "/"}}}}, "volumes that"),
        ({"cap_add": ["sys_admin"]}, {}, "SYS_ADMIN"),
        ({"security_opt": ["seccomp:unconfined"]}, {}, "unconfined"),
        ({"devices": ["/dev/kvm"]}, {}, "devices"),
        ({"a_key_of_the_future": True}, {}, "a_key_of_the_future"),
        ({"env_file": "../../.env"}, {}, "host's file"),
        ({"env_file": ["${X:-/etc/environment}"]}, {}, "host's file"),
        ({"extends": {"file": "other.yaml", "service": "x"}}, {}, "extends"),
        ({"build": "/"}, {}, "outside the task"),
        ({"build": {"context": ".", "ssh": ["default"]}}, {}, "build.ssh"),
        ({}, {"include": ["other.yaml"]}, "include"),
        ({}, {"secrets": {"s": {"file": "/etc/hostname"}}}, "host's file"),
        ({}, {"networks": {"default": {"external": True}}}, "not the task's own"),
        ({"privileged": False, "cap_add": ["NET_ADMIN"], "volumes": ["./a:/a", "../tests:/t", "/anonymous"]}, {}, ""),
    ],
)
def test_what_needs_trust(tmp_path, service, top, need):
    folder = write_task(tmp_path, "task", **with_compose({"services": {"side": {"image": IMAGE, **service}}, **top}))
    (folder / "environment/link").symlink_to(tmp_path)
    needs = read_task(folder, "task").needs_trust
    assert [need in found for found in needs] == [True] * bool(need), needs


@pytest.mark.django_db
def test_what_cannot_run_is_marked_and_trust_lifts_only_its_own_refusal(tmp_path):
    host = {"services": {"main": {"network_mode": "host"}}}
    write_task(tmp_path, "windows", toml="environment.os = 'Windows'", files={"tests/test.sh": None})
    write_task(tmp_path, "tpu", toml="environment.tpu = {type = 'v4', topology = '2x2'}")
    write_task(tmp_path, "key", **with_compose({"services": {"main": {"environment": ["K=${SOME_KEY}"]}}}))
    write_task(tmp_path, "host", **with_compose(host))
    write_task(tmp_path, "host-offline", **with_compose(host, toml="agent.network_mode = 'no-network'"))
    write_task(tmp_path, "plain")
    version = versions.add(str(tmp_path)).version

    def left_out():
        return planning.plan(job_spec(version, [entry_spec("nop")])).left_out

    causes = {"windows": "Windows", "tpu": "TPU", "key": "SOME_KEY", "host": "trusted", "host-offline": "policy"}
    assert {name: causes[name] in why for name, why in left_out().items()} == dict.fromkeys(causes, True)
    version.dataset.trusted = True
    version.dataset.save()
    assert left_out().keys() == causes.keys() - {"host"}


@pytest.mark.django_db
def test_overrides_are_in_the_lock_down_to_each_step(tmp_path):
    toml = "environment.cpus = 1\n[[steps]]\nname = 'a'\nagent.timeout_sec = 10\nagent.network_mode = 'no-network'"
    write_task(tmp_path, "task", toml=toml, files={"steps/a/instruction.md": "Do it."})
    overrides = {"timeout_multiplier": 2, "cpus": 4, "memory_mb": 512}
    request = job_spec(versions.add(str(tmp_path)).version, [entry_spec("nop")], overrides=overrides)
    lock = lockfile.lock_of(planning.plan(request))
    [task] = lock["tasks"]
    assert (lock["overrides"], task["cpus"], task["memory_mb"]) == (overrides, 4, 512)
    assert (task["steps"]["a"]["agent_timeout_sec"], task["steps"]["a"]["agent_network"]) == (20, "no-network")


@pytest.mark.parametrize(
    ("parser", "output", "reward"),
    [
        ("pytest", f"FAILED early.py::noise\n{BANNER}PASSED t.py::a\nXFAIL t.py::b - why\nSKIPPED [1] t.py:3: no", 1),
        ("pytest", f"\x1b[36m{BANNER}\x1b[32mPASSED\x1b[0m t.py::a\r\n\x1b[31mFAILED\x1b[0m t.py::b - x\r\n", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\nERROR t.py::a - teardown", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\nXPASS t.py::b", 0),
        ("pytest", f"{BANNER}ERROR t.py", 0),
        ("pytest", f"{BANNER}FAILED t.py::a[1 - 2] - x\nPASSED t.py::a[1 - 3]", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\nSUBFAILED(i=1) t.py::a - x\n=== 1 failed, 1 passed in 0.8s ===", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\n1 failed, 1 passed in 0.38s", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\n!!!!!! KeyboardInterrupt !!!!!!\n=== 1 passed in 1.8s ===", 0),
        ("pytest", f"{BANNER}PASSED t.py::a\n!!! _pytest.outcomes.Exit: bye !!!\n=== 1 passed in 1.8s ===", 0),
        ("pytest", f"1 failed in 2s\n{BANNER}PASSED t.py::a\n=== 1 passed, 1 xfailed in 0.8s ===", 1),
        ("pytest", BANNER, None),
        ("pytest", "PASSED t.py::a", None),
        ("swebench", "SWEBench results starts here\nFAILED\nSWEBench results ends here", 0),
        ("swebench", "SWEBench results starts here\nPASSED", None),
        ("sweperf", "SWE-Perf results starts here\nPASSED\nSWE-Perf results ends here", 1),
        ("mlebench", "x\nMLEBench results starts here\nALL TESTS PASSED\nMLEBench results ends here", 1),
        ("mlebench", "Traceback", 0),
        ("swelancer", "SWE Lancer success", 1),
        ("swelancer", "user_tool completed\nswe lancer failure", 0),
    ],
)
def test_parsers(parser, output, reward):
    if reward is None:
        with pytest.raises(NoReward):
            parsers.read(parser, output)
    else:
        assert parsers.read(parser, output)[0] == {"reward": reward}


def test_names_of_keys_and_plain_text():
    typed = ["C-x", "Escape", "M-b", "Up", "C-x y", "echo Enter"]
    assert list(map(key_bytes, typed)) == [b"\x18", b"\x1b", b"\x1bb", b"\x1bOA", b"C-x y", b"echo Enter"]
