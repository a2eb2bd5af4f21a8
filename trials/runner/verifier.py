"""Runs a task's tests on what the agent left, and reads their reward.

`verify_in` and `verify_separately` need no agent, so they also serve to grade a finished attempt again.
"""

import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from trials.evidence import last_lines
from trials.formats import folders, parsers, rewards
from trials.formats.terminal_bench_task import TEST_SCRIPT
from trials.outcomes import PASS_MARK, Reason, counted_key
from trials.records import Grade
from trials.runner import environment, handover, tampering
from trials.runner.assignment import Assignment
from trials.runner.collecting import collect
from trials.runner.control import Deadline, Fault
from trials.runner.output import Tail
from trials.runner.sandbox import ROOT, TERMINAL_COLUMNS, Command, Ran, Sandbox, Upload, as_if_typed, uploading

BakedIn = Mapping[str, tuple[bytes, int]]  # the content and mode of each file that an image has in /tests

_RESULT_FILES = {
    rewards.REWARD_JSON: rewards.MAX_REWARD_BYTES,
    rewards.REWARD_TEXT: rewards.MAX_REWARD_BYTES,
    rewards.CTRF: rewards.MAX_CTRF_BYTES,
}
_MAKE_ROOM_TIMEOUT_SEC = 120
_images_without_tests: set[str] = set()


@dataclass(frozen=True)
class Verification:
    grade: Grade
    reason: Reason = Reason.NONE  # why there is no usable reward
    evidence: str = ""


class Verifier:
    def __init__(self, work: Assignment, sandbox: Sandbox, provider: environment.Provider) -> None:
        """Make it before the agent starts: some images bring files in /tests, and the tests need them unchanged."""
        self._sandbox, self._provider = sandbox, provider
        self.baked_in = baked_in_tests(sandbox) if any(not spec.environment for spec in work.task.verifiers) else {}

    def verify(self, step: Assignment) -> Verification:
        sandbox, separate = self._sandbox, step.task.verifier.environment is not None
        with closing(handover.gather(step, sandbox)) as gathered:
            if separate:
                verification = verify_separately(step, self._provider, gathered)
            else:
                verification = verify_in(step, sandbox, self.baked_in)
        if not step.is_last_step:
            tampering.hide_from_next_step(sandbox, tests=not separate)
        return verification


def verify_in(work: Assignment, sandbox: Sandbox, baked_in: BakedIn) -> Verification:
    """Grade in the container that the agent worked in, or in one made from it."""
    leftovers = tampering.clear(sandbox, tests_follow=not work.task.verifier.in_agents_shell)
    for folder in leftovers.folders_with_files:
        collect(sandbox, f"/logs/{folder}", work.recorder.files, work.file_name(folder))
    tampering.check(sandbox, leftovers)
    if work.keep_snapshot:
        with uploading(sandbox) as upload:  # a regrade finds them there
            _restore(upload, baked_in)
        work.keep_snapshot(work, sandbox, leftovers.processes)
    verification, files = _run_tests(work, sandbox, baked_in)
    if (verification.grade.reward or 0) >= PASS_MARK:
        tests = [folders.inside(work.task_folder, folder) for folder in work.task.verifier.tests]
        tampering.check_pass(sandbox, leftovers, files, tests)
    return verification


def verify_separately(work: Assignment, provider: environment.Provider, gathered: handover.Handover) -> Verification:
    """Grade in a fresh container, which gets nothing of the agent's but the artifacts."""
    assert work.task.verifier.environment
    work = replace(work, task=work.task.within(work.task.verifier.environment), role="verifier")
    work.recorder.say("Starting the verifier's own container")
    with provider.start(work) as sandbox:
        environment.prepare(work, sandbox)
        emptied = shlex.join(["/logs/verifier", *gathered.folders])
        line = f"chmod +x /tests/test.sh; find {emptied} -mindepth 1 -path /tests -prune -o -prune -exec rm -rf {{}} +"
        if sandbox.run(Command(line, ROOT), Deadline(_MAKE_ROOM_TIMEOUT_SEC)).session is None:
            raise Fault(Reason.ENVIRONMENT_FAILED, "No command can start in the verifier's container.")
        gathered.deliver(sandbox)
        return _run_tests(work, sandbox, {})[0]


def baked_in_tests(sandbox: Sandbox) -> BakedIn:
    if sandbox.image_id in _images_without_tests:
        return {}
    with sandbox.download("/tests") as files:
        found = {file.path: (file.content.read(), file.mode) for file in files if file.content and file.path}
    if not found:
        _images_without_tests.add(sandbox.image_id)
    return found


def _restore(upload: Upload, baked_in: BakedIn) -> None:
    for path, (content, mode) in baked_in.items():
        upload.file(f"/tests/{path}", content, mode)


def _run_tests(work: Assignment, sandbox: Sandbox, baked_in: BakedIn) -> tuple[Verification, dict[str, bytes]]:
    spec = work.task.verifier
    sandbox.set_network(work.task.verifier_network)
    with uploading(sandbox) as upload:
        _restore(upload, baked_in)
        if spec.parser:
            upload.file(f"/tests/{TEST_SCRIPT}", folders.inside(work.task_folder, TEST_SCRIPT).read_bytes(), 0o755)
        for folder in spec.tests:
            upload.folder(folders.inside(work.task_folder, folder), "/tests", executable=["test.sh"])
    deadline = Deadline(work.limits.verifier_timeout_sec)
    if spec.parser:
        ran, printed = _run_printing_tests(work, sandbox, deadline)
        return _read(work, ran, {}, printed), {}
    ran = sandbox.run(
        Command("/tests/test.sh", spec.user, work.task_variables(spec.env)), deadline, work.recorder.write
    )
    files = collect(sandbox, "/logs/verifier", work.recorder.files, work.file_name("verifier"), _RESULT_FILES)
    return _read(work, ran, files, ""), files


def _run_printing_tests(work: Assignment, sandbox: Sandbox, deadline: Deadline) -> tuple[Ran, str]:
    spec, line, printed = work.task.verifier, f"bash /tests/{TEST_SCRIPT}", Tail(parsers.MAX_OUTPUT_BYTES)

    def show(data: bytes) -> None:
        printed.add(data)
        work.recorder.write(data)

    if spec.in_agents_shell and sandbox.terminal and sandbox.terminal.is_open:
        ran = sandbox.terminal.run(line, deadline, show)
    else:
        ran = sandbox.run(Command(as_if_typed(line), spec.user, {"COLUMNS": str(TERMINAL_COLUMNS)}), deadline, show)
    return ran, printed.marked().decode(errors="replace")


def _read(work: Assignment, ran: Ran, files: dict[str, bytes], printed: str) -> Verification:
    spec = work.task.verifier
    tests = rewards.read_ctrf(files.get(rewards.CTRF, b""))
    grade = Grade(tests=tests, output=ran.output, tests_digest=spec.tests_digest, step=work.step_name)
    try:
        if ran.timed_out:
            limit = work.limits.verifier_timeout_sec
            raise rewards.NoReward(Reason.VERIFIER_TIMEOUT, f"The tests did not end within {limit:g} s.")
        if spec.parser:
            named, tests = parsers.read(spec.parser, printed)
        else:
            named = rewards.read_rewards(files, work.reward_key)
        grade = replace(grade, rewards=named, tests=tests)
        # A step may lack the key that counts, as long as the steps together have it.
        key = counted_key(named, work.reward_key) if work.step else rewards.require_counted(named, work.reward_key)
    except rewards.NoReward as error:
        return Verification(grade, error.reason, f"{error}\n{last_lines(ran.output)}".strip())
    return Verification(replace(grade, reward_key=key or ""))
