"""Keeps what the agent left behind from changing the verdict, as far as a sandbox shared with the tests allows."""

import re
from collections.abc import Collection, Mapping

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import PASS_MARK, Reason
from trials.formats import folders
from trials.formats.rewards import REWARD_JSON, REWARD_TEXT, NoReward, read_rewards
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault
from trials.runner.sandbox import ROOT, Command, Sandbox
from trials.runner.scripts import Report, script
from trials.runner.verification.baseline import Baseline

_CLEAR_TIMEOUT_SEC = 120
_DONE = "cleared"
_NAMES_A_REWARD = re.compile(r"/logs/verifier/reward\.(?:txt|json)")


class Leftovers(Report):
    """What clear.sh found."""

    def __init__(self, output: str, tasks_sessions: Collection[int]) -> None:
        super().__init__(output)
        self.agents_sessions = self.sessions.difference(tasks_sessions)
        self.agents_commands = [line for session, line in self.processes if line and session in self.agents_sessions]
        # A process that looks like a helper of ours counts too, since any process can take that name.
        self.may_interfere = bool(self.agents_sessions or self.about("returned"))

    def tampering(self, finding: str) -> Fault:
        running = [f"Still running: {command}" for command in self.agents_commands[:10]]
        return Fault(Reason.TAMPERING, "\n".join([f"{finding}.", *running]))


def clear(sandbox: Sandbox, baseline: Baseline, watched: str = "", tests_follow: bool = False) -> Leftovers:
    """Empty /tests, take what the agent planted out of /logs/verifier, and see what else is left. See clear.sh."""
    line = script("clear", watched, " ".join(map(str, baseline.sessions)), *baseline.logs)
    command = Command(line, ROOT, internal=True, reuse_shell_after=_DONE if tests_follow else "")
    output = sandbox.run(command, Deadline(_CLEAR_TIMEOUT_SEC)).output
    if _DONE not in output.splitlines():
        raise Fault(Reason.REWARD_MISSING, f"The container can no longer run a shell.\n{last_lines(output)}")
    return Leftovers(output, baseline.sessions)


def hide_from_next_step(sandbox: Sandbox, baseline: Baseline | None) -> None:
    """Remove one step's logs, which are stored by now. If its tests ran here, there is a baseline, and they go too."""
    line = "find /logs/agent /logs/artifacts /logs/verifier -mindepth 1 -delete"
    sandbox.run(Command(line, ROOT, internal=True), Deadline(_CLEAR_TIMEOUT_SEC))
    if baseline:
        baseline.restore_tests(clear(sandbox, baseline).about("fixed"))


def check(sandbox: Sandbox, baseline: Baseline, leftovers: Leftovers) -> None:
    """Raise if anything of the agent's interferes with a staged, failing run of the tests."""
    if leftovers.may_interfere:
        _stage_a_failure(sandbox, baseline, "all")
    if any(map(_NAMES_A_REWARD.search, leftovers.agents_commands)):
        raise leftovers.tampering("A process that the agent left running names a reward file")


def check_pass(
    work: Assignment, sandbox: Sandbox, baseline: Baseline, leftovers: Leftovers, reward_files: Mapping[str, bytes]
) -> None:
    """Look again after a pass, because a process of the agent's may have waited for the real tests."""
    if not leftovers.may_interfere:
        return
    if work.reward_key in ("", "reward") and _overrules_a_failure(reward_files) and not _tests_write_json(work):
        raise leftovers.tampering(f"{REWARD_JSON} appeared with a pass, though the tests wrote a failure")
    # The tests may have started daemons, which have sessions of their own. One that only writes to /tests is no forger.
    new_sessions = baseline.survey().sessions - leftovers.sessions - baseline.sessions
    _stage_a_failure(sandbox, baseline, "rewards" if new_sessions else "all")


def _stage_a_failure(sandbox: Sandbox, baseline: Baseline, watched: str) -> None:
    after = clear(sandbox, baseline, watched)
    if forged := after.about("forged"):
        raise after.tampering(forged[0])


def _overrules_a_failure(files: Mapping[str, bytes]) -> bool:
    if not files.keys() >= {REWARD_JSON, REWARD_TEXT}:
        return False
    try:
        return read_rewards({REWARD_TEXT: files[REWARD_TEXT]})["reward"] < PASS_MARK
    except NoReward:
        return True


def _tests_write_json(work: Assignment) -> bool:
    """Say whether any line of the tests mentions a reward in JSON, or leaves the reward to Harbor's rewardkit."""
    for path in (path for folder in work.task.verifier.tests for path in folders.entries(work.task_folder, folder)):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= folders.MAX_TEXT_BYTES:
            for line in path.read_bytes().lower().splitlines():
                if (b"reward" in line and b".json" in line) or b"rewardkit" in line:
                    return True
    return False
