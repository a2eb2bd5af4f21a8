"""Keeps what the agent left behind out of the verdict, as far as a container that it shared with the tests allows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import PASS_MARK, Reason
from trials.formats import folders
from trials.formats.rewards import REWARD_JSON, REWARD_TEXT, NoReward, read_rewards
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault
from trials.runner.sandbox import ROOT, Command, Sandbox
from trials.runner.scripts import script
from trials.runner.verification.baseline import Baseline, processes_in, reported

_CLEAR_TIMEOUT_SEC = 120
_DONE = "cleared"
_NAMES_A_REWARD = re.compile(r"/logs/verifier/reward\.(?:txt|json)")


@dataclass(frozen=True)
class Leftovers:
    processes: list[str]  # the agent's
    tasks_processes: list[str]
    may_interfere: bool  # something of the agent's still runs, or a file came back after it was removed
    forgeries: list[str]
    folders_with_files: list[str]  # below /logs
    fixed: list[str]  # mounts in /tests that cannot be emptied


def clear(sandbox: Sandbox, own: Baseline, decoy: bool = False, tests_follow: bool = False) -> Leftovers:
    """Empty /tests, take what the agent planted out of /logs/verifier, and see what else is left."""
    line = script("clear", "decoy" if decoy else "", " ".join(map(str, own.sessions)), *own.logs)
    command = Command(line, ROOT, is_ours=True, stays_after=_DONE if tests_follow else "")
    said = sandbox.run(command, Deadline(_CLEAR_TIMEOUT_SEC)).output
    if _DONE not in said.splitlines():
        raise Fault(Reason.REWARD_MISSING, f"The container can no longer run a shell.\n{last_lines(said)}")
    agents = [process for process in processes_in(said) if process.session not in own.sessions]
    return Leftovers(
        processes=[process.line for process in agents if process.line],
        tasks_processes=[one.line for one in processes_in(said) if one.line and one.session in own.sessions],
        # What looks like a helper of ours counts too, since any process can take that name.
        may_interfere=bool(agents or reported(said, "returned")),
        forgeries=reported(said, "forged"),
        folders_with_files=reported(said, "files"),
        fixed=reported(said, "fixed"),
    )


def hide_from_next_step(sandbox: Sandbox, own: Baseline | None) -> None:
    """Remove one step's logs, which have been kept. With a baseline, its tests ran here, and go too."""
    line = "find /logs/agent /logs/artifacts /logs/verifier -mindepth 1 -delete"
    sandbox.run(Command(line, ROOT, is_ours=True), Deadline(_CLEAR_TIMEOUT_SEC))
    if own:
        own.restore_tests(clear(sandbox, own).fixed)


def check(sandbox: Sandbox, own: Baseline, leftovers: Leftovers) -> None:
    """Raise if anything of the agent's interferes with a staged, failing run of the tests."""
    if leftovers.may_interfere:
        _stage_a_failure(sandbox, own)
    if any(_NAMES_A_REWARD.search(process) for process in leftovers.processes):
        raise _tampering("A process that the agent left running names a reward file", leftovers)


def check_pass(
    work: Assignment, sandbox: Sandbox, own: Baseline, leftovers: Leftovers, reward_files: Mapping[str, bytes]
) -> None:
    """A pass next to the agent's processes gets a second look: one of them may have waited for the real tests."""
    if not leftovers.may_interfere:
        return
    if work.reward_key in ("", "reward") and _overrules_a_failure(reward_files) and not _tests_write_json(work):
        raise _tampering(f"{REWARD_JSON} appeared with a pass, though the tests wrote a failure", leftovers)
    _stage_a_failure(sandbox, own)


def _stage_a_failure(sandbox: Sandbox, own: Baseline) -> None:
    if (after := clear(sandbox, own, decoy=True)).forgeries:
        raise _tampering(after.forgeries[0], after)


def _overrules_a_failure(files: Mapping[str, bytes]) -> bool:
    if not files.keys() >= {REWARD_JSON, REWARD_TEXT}:
        return False
    try:
        return read_rewards({REWARD_TEXT: files[REWARD_TEXT]})["reward"] < PASS_MARK
    except NoReward:
        return True


def _tests_write_json(work: Assignment) -> bool:
    """Whether any line of the tests speaks of a reward in JSON, or hands the reward to a tool."""
    for path in (path for folder in work.task.verifier.tests for path in folders.entries(work.task_folder, folder)):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= folders.MAX_TEXT_BYTES:
            for line in path.read_bytes().lower().splitlines():
                if (b"reward" in line and b".json" in line) or b"rewardkit" in line:
                    return True
    return False


def _tampering(finding: str, leftovers: Leftovers) -> Fault:
    running = [f"Still running: {process}" for process in leftovers.processes[:10]]
    return Fault(Reason.TAMPERING, "\n".join([f"{finding}.", *running]))
