"""The panel that shows each step of a multi-step task on a trial's page."""

from typing import Any

import django_tables2 as tables

from trials.core import figures
from trials.core.outcomes import PASS_MARK, Outcome, Phase
from trials.core.records import PhaseTime, seconds_between
from trials.models import Attempt, VerifierResult
from trials.web.common.base_tables import FIGURE, MINOR_FIGURE, BaseTable
from trials.web.common.columns import Shown, outcome_label

_STRATEGIES = {"mean": "the mean over the steps that ran", "final": "that of the last step that ran"}
_NOT_RUN = "not run"


class TaskStepTable(BaseTable):
    csv_name = "steps"

    step = tables.Column()
    outcome = tables.Column()
    reward = Shown(figures.reward, attrs=FIGURE)
    agent_seconds = Shown(figures.duration, "Agent", attrs=MINOR_FIGURE)
    verifier_seconds = Shown(figures.duration, "Verifier", attrs=MINOR_FIGURE)
    note = tables.Column(default="")

    class Meta:
        orderable = False

    def render_outcome(self, value: str) -> str:
        return outcome_label(Outcome.CANCELLED if value == _NOT_RUN else value, value.capitalize())

    def value_outcome(self, value: str) -> str:
        return value


def panel(attempt: Attempt, spec: dict[str, Any]) -> dict[str, Any]:
    """Nothing for a task without steps. An imported trial's steps are known from its results alone."""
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


def _row(attempt: Attempt, name: str, result: VerifierResult | None, least: dict[str, float]) -> dict[str, Any]:
    phases = {phase["phase"]: phase for phase in attempt.phases if phase["step"] == name}
    rewards = result.rewards if result else {}
    reward = rewards.get(result.reward_key) if result else None
    if rewards:
        outcome: str = Outcome.PASSED if (reward or 0) >= PASS_MARK else Outcome.FAILED
    elif attempt.outcome == Outcome.RUNNING:
        # Grades are stored with the verdict, so until then a step that has ended is only that.
        is_current = attempt.phases and attempt.phases[-1]["step"] == name
        outcome = Outcome.RUNNING if is_current else "ended" if phases else Outcome.PENDING
    else:
        outcome = attempt.outcome if phases or result else _NOT_RUN
    short = [key for key in least if rewards and (key not in rewards or rewards[key] < least[key])]
    return {
        "step": name,
        "outcome": outcome,
        "reward": reward,
        "agent_seconds": _seconds(phases.get(Phase.AGENT)),
        "verifier_seconds": _seconds(phases.get(Phase.VERIFIER)),
        "note": f"“{short[0]}” is below its min_reward of {least[short[0]]:g}, so the task ends here." if short else "",
    }


def _seconds(phase: PhaseTime | None) -> float | None:
    return seconds_between(phase["started_at"], phase["finished_at"]) if phase and phase["finished_at"] else None
