"""One regrade's whole story: for each step, bring back what the agent left, and run the tests on it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from trials.core.outcomes import NO_REWARD, Outcome, Phase, Reason
from trials.core.records import Verdict
from trials.runner.agents.base import Ending
from trials.runner.assignment import Assignment
from trials.runner.attempt import run_attempt
from trials.runner.control import Fault
from trials.runner.environment import Provider
from trials.runner.verification.baseline import Baseline
from trials.runner.verification.handover import Handover, OpenSaved
from trials.runner.verification.scoring import Score
from trials.runner.verification.verifier import Verification, verify_in, verify_separately


@dataclass(frozen=True)
class RegradeInputs:
    """What is left of a finished attempt."""

    ending: Ending
    steps: Sequence[str]  # those that the agent worked on
    open_saved: OpenSaved
    images: Mapping[str, str]  # each step's snapshot
    lost: Sequence[str]  # what ran then, which the tests may need


def run_regrade(work: Assignment, provider: Provider, remains: RegradeInputs) -> Verdict:
    """Where the remains do not allow a verdict, the reason is `unknown` and the evidence says why."""
    verdict = run_attempt(work, provider, partial(_story, remains))
    if remains.lost and (verdict.outcome is Outcome.FAILED or verdict.reason in NO_REWARD):
        evidence = (
            "it does not pass, but a snapshot holds files, not running servers, and the first run also had "
            f"{'; '.join(item[:100] for item in remains.lost[:3])}. If the tests look at files only, say so "
            "(--files-only)."
        )
        return Verdict(Reason.UNKNOWN, Phase.VERIFIER, evidence)
    return verdict


def _story(remains: RegradeInputs, work: Assignment, provider: Provider, score: Score) -> None:
    for step in work.steps():
        if step.step_name not in remains.steps:
            raise Fault(Reason.UNKNOWN, f"it now gets as far as the step {step.step_name}, which the agent never saw.")
        work.recorder.begin(Phase.VERIFIER, step.step_name)
        grade = _from_artifacts if step.task.verifier.environment else _from_snapshot
        score.add(step, remains.ending, grade(step, provider, remains))
        if score.is_final:
            break


def _from_artifacts(step: Assignment, provider: Provider, remains: RegradeInputs) -> Verification:
    try:
        saved = Handover.from_saved(step, remains.open_saved)
    except FileNotFoundError:
        raise Fault(Reason.UNKNOWN, "not all of its artifacts were kept (EVALSITE_ARTIFACT_LIMIT_MB).") from None
    with closing(saved):
        return verify_separately(step, provider, saved)


def _from_snapshot(step: Assignment, provider: Provider, remains: RegradeInputs) -> Verification:
    restored = step.task.environment.model_copy(update={"image": remains.images[step.step_name], "compose": None})
    step = replace(step, task=step.task.within(restored))
    with provider.start(step) as sandbox, closing(Baseline(sandbox)) as own:
        own.take_from_snapshot()
        return verify_in(step, sandbox, own, collects=False)
