"""The panel that shows each step of a multi-step task on a trial's page."""

from typing import Any

import django_tables2 as tables

from trials.core import figures
from trials.core.outcomes import PASS_MARK, Outcome, Phase
from trials.core.records import PhaseTime, seconds_between
from trials.models import Attempt, VerifierResult
from trials.web.common.base_tables import MINOR_FIGURE, BaseTable
from trials.web.common.columns import Shown
from trials.web.common.markup import outcome_label

_STRATEGIES = {"mean": "the mean over the steps that ran", "final": "that of the last step that ran"}
_NOT_RUN = "not run"


def _outcome_label(outcome: str) -> str:
    return outcome_label(Outcome.CANCELLED if outcome == _NOT_RUN else outcome, outcome.capitalize())


class TaskStepTable(BaseTable):
    csv_name = "steps"

    step = tables.Column()
    outcome = Shown(_outcome_label, attrs={})
    reward = Shown(figures.reward)
    agent_seconds = Shown(figures.duration, "Agent", attrs=MINOR_FIGURE)
    verifier_seconds = Shown(figures.duration, "Verifier", attrs=MINOR_FIGURE)
    note = tables.Column(default="")

    class Meta:
        orderable = False


def panel(attempt: Attempt, spec: dict[str, Any]) -> dict[str, Any]:
    """A task without steps has no panel. The steps of an imported trial are known only from its results."""
    planned = {step["name"]: step["min_reward"] for step in spec.get("steps", ())}
    graded = {
        result.step: result
        for result in attempt.verifier_results.filter(superseded=False).exclude(step="").defer("output", "tests")
    }
    rows = [_row(attempt, name, graded.get(name), planned.get(name, {})) for name in {**planned, **graded}]
    if not rows:
        return {}
    return {
        "task_steps": TaskStepTable(rows, prefix="steps-"),
        "step_strategy": _STRATEGIES.get(spec.get("reward_strategy", "")),
    }


def _row(attempt: Attempt, name: str, result: VerifierResult | None, min_rewards: dict[str, float]) -> dict[str, Any]:
    phases = {phase["phase"]: phase for phase in attempt.phases if phase["step"] == name}
    rewards = result.rewards if result else {}
    reward = rewards.get(result.reward_key) if result else None
    if reward is not None:
        outcome: str = Outcome.PASSED if reward >= PASS_MARK else Outcome.FAILED
    elif attempt.outcome == Outcome.RUNNING:
        # Rewards are stored when the attempt ends, so until then we know only which steps have ended.
        is_current = attempt.phases and attempt.phases[-1]["step"] == name
        outcome = Outcome.RUNNING if is_current else "ended" if phases else Outcome.PENDING
    else:
        outcome = attempt.outcome if phases or result else _NOT_RUN
    notes = (
        f"“{key}” is below its min_reward of {least:g}, so the task ends here."
        for key, least in min_rewards.items()
        if rewards and (key not in rewards or rewards[key] < least)
    )
    return {
        "step": name,
        "outcome": outcome,
        "reward": reward,
        "agent_seconds": _seconds(phases.get(Phase.AGENT)),
        "verifier_seconds": _seconds(phases.get(Phase.VERIFIER)),
        "note": next(notes, ""),
    }


def _seconds(phase: PhaseTime | None) -> float | None:
    return seconds_between(phase["started_at"], phase["finished_at"]) if phase and phase["finished_at"] else None
