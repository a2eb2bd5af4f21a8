"""Terminal-Bench 1 tasks on a real engine."""

import pytest

from tests.trials.runner.writing import summary_if, write_all, write_terminal_bench_task

pytestmark = pytest.mark.slow

SAME_SHELL = {"run_tests_in_same_shell": True}
CHANGES_ITS_SHELL = [{"command": "cd /tmp; export MARK=set", "block": True}]

CASES = {
    "solved": ("passed", "", {"test": summary_if("[[ -e done && -e $TEST_DIR/given && -w /logs && -w /agent-logs ]]")}),
    "unsolved": ("failed", "", {"solve": "true"}),
    "tests-run-as-root": (
        "passed",
        "",
        {
            "dockerfile": "USER nobody",
            "solve": "id -un > /logs/who",
            "test": summary_if("grep nobody /logs/who && [ -w / ]"),
        },
    ),
    "reads-bashrc": (
        "passed",
        "",
        {
            "dockerfile": "RUN echo 'case $- in *i*) export READY=1;; esac' >> /root/.bashrc",
            "solve": "touch done$READY",
            "test": summary_if("[[ -e done1 && $READY ]]"),
        },
    ),
    "no-summary": ("error", "reward_missing", {"test": "echo pytest: command not found"}),
    "long-summary": ("failed", "", {"test": f"{summary_if('false')}; seq -f 'PASSED tests/t.py::test_%g' 5000"}),
    "markers": (
        "passed",
        "",
        {
            "settings": {"parser_name": "swebench"},
            "test": "printf '%s\\n' 'SWEBench results starts here' PASSED 'SWEBench results ends here'",
        },
    ),
    "slow-solution": (
        "passed",
        "agent_timeout",
        {"solve": "touch done; sleep 60", "settings": {"max_agent_timeout_sec": 4}},
    ),
    "keystrokes": (
        "passed",
        "",
        {
            "solve": [
                {"command": "sleep 1; [ -t 0 ] && stty size > size", "block": True},
                {"command": "cat > typed", "min_timeout_sec": 1},
                {"command": "first line"},
                {"command": "C-d", "append_enter": False},
                {"command": "true", "block": True},
            ],
            "test": summary_if("grep -qx '40 160' size && [ \"$(cat typed)\" = 'first line' ]"),
        },
    ),
    "keystrokes-that-hang": (
        "passed",
        "agent_timeout",
        {
            "solve": [{"command": "touch done; sleep 67", "block": True, "max_timeout_sec": 2}],
            "test": summary_if("[ -e done ] && ! grep -qs 6[7] /proc/[0-9]*/cmdline"),
        },
    ),
    "same-shell": (
        "passed",
        "",
        {"solve": CHANGES_ITS_SHELL, "settings": SAME_SHELL, "test": summary_if("[ $PWD$MARK = /tmpset ]")},
    ),
    "new-shell": ("passed", "", {"solve": CHANGES_ITS_SHELL, "test": summary_if("[ $PWD$MARK = /app ]")}),
}


@pytest.fixture(scope="module")
def ran(run_folder, tmp_path_factory):
    tasks = {name: options for name, (_, _, options) in CASES.items()}
    return run_folder(write_all(tmp_path_factory.mktemp("tasks"), tasks, write_terminal_bench_task), "-n", "6")


@pytest.mark.parametrize("name", CASES)
def test_verdict(ran, name):
    ran.check(name, *CASES[name][:2])


def test_each_tests_result_is_kept(ran):
    assert ran.grades("unsolved")[0]["tests"] == [{"name": "test_it", "status": "failed", "message": ""}]
    assert len(ran.grades("long-summary")[0]["tests"]) == 5001
