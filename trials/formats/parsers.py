"""Terminal-Bench 1's five ways to read per-test results from what the tests printed."""

import re
from collections.abc import Callable
from functools import partial

from trials.core.outcomes import Reason
from trials.core.records import TestOutcome
from trials.formats.rewards import MAX_TESTS, NoReward

MAX_OUTPUT_BYTES = 16 << 20  # Of longer output, only the end is read.
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[ -/]?[@-~]")
_SUMMARY = re.compile(r"=[ \t]{0,9}short test summary info[ \t]{0,9}=", re.IGNORECASE)
_RESULT = re.compile(r"^[ \t]*(PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR):?[ \t]+(\S.*)", re.MULTILINE)
# The summary need not list a failed subtest or an interruption as a failure, but pytest's last lines tell of them.
_BAD_END = re.compile(
    r"^(?:=+ )?[1-9]\d* failed\b.* in \d.*|^!{3,} (?:KeyboardInterrupt|_pytest\S+Exit).*", re.MULTILINE
)


def read(parser: str, output: str) -> tuple[dict[str, float], list[TestOutcome]]:
    """The reward, which is 1 if no test failed, and each test's result."""
    tests = _PARSERS[parser](_ESCAPES.sub("", output).replace("\r", ""))
    if not tests:
        raise NoReward(Reason.REWARD_EMPTY, "pytest's summary lists no test. Run it with -rA.")
    failed = [test for test in tests if test["status"] == "failed"]
    kept = tests if len(tests) <= MAX_TESTS else [*failed, *(test for test in tests if test["status"] != "failed")]
    return {"reward": float(not failed)}, kept[:MAX_TESTS]


def _pytest(output: str) -> list[TestOutcome]:
    if not (banner := _SUMMARY.search(output)):
        raise NoReward(Reason.REWARD_MISSING, 'The output of the tests has no "short test summary info" of pytest.')
    tests: dict[str, TestOutcome] = {}
    for word, rest in _RESULT.findall(output, banner.end()):
        path, _, message = rest.strip().partition(" - ")
        test = TestOutcome(name=path.split("::", 1)[-1][:500], status="failed", message=message[:2000])
        if word in ("PASSED", "SKIPPED", "XFAIL"):
            test["status"] = "passed" if word == "PASSED" else "skipped"
        # A test that passed and then broke in its teardown has two lines, and the failure counts.
        if tests.get(path, test)["status"] != "failed" or test["status"] == "failed":
            tests[path] = test
    if all(test["status"] != "failed" for test in tests.values()) and (end := _BAD_END.search(output, banner.end())):
        return [*tests.values(), *_single("pytest", False, end[0].strip("=! ")[:2000])]
    return list(tests.values())


def _between_markers(title: str, passing: str, markers_needed: bool, output: str) -> list[TestOutcome]:
    start, end = f"{title} results starts here", f"{title} results ends here"
    if markers_needed and not (start in output and end in output):
        raise NoReward(Reason.REWARD_MISSING, f'The output of the tests lacks "{start}" or "{end}".')
    printed = output.split(start, 1)[-1].rsplit(end, 1)[0].strip()
    return _single("tests", printed == passing, printed[-2000:])


def _swelancer(output: str) -> list[TestOutcome]:
    printed = output.lower()
    tool_completed = "user_tool" in printed and "completed" in printed and "swe lancer failure" not in printed
    return _single("swelancer_task", "swe lancer success" in printed or tool_completed)


def _single(name: str, passed: bool, message: str = "") -> list[TestOutcome]:
    return [TestOutcome(name=name, status="passed" if passed else "failed", message="" if passed else message)]


_PARSERS: dict[str, Callable[[str], list[TestOutcome]]] = {
    "pytest": _pytest,
    "swebench": partial(_between_markers, "SWEBench", "PASSED", True),
    "sweperf": partial(_between_markers, "SWE-Perf", "PASSED", True),
    "mlebench": partial(_between_markers, "MLEBench", "ALL TESTS PASSED", False),
    "swelancer": _swelancer,
}
