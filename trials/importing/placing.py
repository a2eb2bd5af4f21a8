"""Decides which new attempts start a trial, and which belong to one that is here already.

When a tool resumes a job, it deletes a trial's folder and makes another under a new id. So once a task and entry have
as many trials as were planned, a new attempt stands for a trial that is no longer in the files.
"""

from dataclasses import dataclass, field
from datetime import datetime

from trials.core.outcomes import Outcome


@dataclass(frozen=True, slots=True)
class Present:
    """A trial that is here already."""

    id: int
    repeat: int
    outcome: str
    started_at: datetime | None
    in_files: bool


@dataclass(frozen=True, slots=True)
class Arrival:
    id: int
    outcome: str
    started_at: datetime | None


@dataclass
class Placement:
    new: list[tuple[int, int]] = field(default_factory=list)  # repeat, attempt
    later: list[tuple[int, int]] = field(default_factory=list)  # trial, attempt
    earlier: list[tuple[int, int]] = field(default_factory=list)  # trial, attempt
    refused: list[int] = field(default_factory=list)  # attempts that would replace a verdict


_OPEN = (Outcome.ERROR, Outcome.CANCELLED)


def place(present: list[Present], arrivals: list[Arrival], planned: int | None, *, whole: bool) -> Placement:
    """For one task and entry of one job. `whole`: the files hold all of the job, so what they lack is gone."""
    placement = Placement()
    gone = [trial for trial in present if not trial.in_files] if whole or planned else []
    room = max(planned or 0, len(present) - len(gone) + len(arrivals)) - len(present)
    waiting = list(arrivals)
    for arrival in arrivals:
        if len(waiting) <= room:
            break
        if trial := next((trial for trial in gone if trial.outcome in _OPEN and not _before(arrival, trial)), None):
            placement.later.append((trial.id, arrival.id))
        elif arrival.outcome in _OPEN and (trial := next((trial for trial in gone if _before(arrival, trial)), None)):
            placement.earlier.append((trial.id, arrival.id))
        else:
            continue
        gone.remove(trial)
        waiting.remove(arrival)
    if planned and len(waiting) > max(room, 0):
        kept = max(room, 0, len(waiting) - len(gone))
        waiting, placement.refused = waiting[:kept], [arrival.id for arrival in waiting[kept:]]
    first = max((trial.repeat for trial in present), default=0) + 1
    placement.new = [(repeat, arrival.id) for repeat, arrival in enumerate(waiting, first)]
    return placement


def _before(arrival: Arrival, trial: Present) -> bool:
    return bool(arrival.started_at and trial.started_at and arrival.started_at < trial.started_at)
