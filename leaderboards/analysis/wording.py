"""Figures as text, and the sentences that say what they mean."""

import math
from collections.abc import Sequence

from leaderboards.analysis.results import Results
from leaderboards.analysis.standings import Row, Standings, Sum
from trials.core.figures import UNKNOWN, counted, money
from trials.core.statistics.paired import Difference

_HALF_UP = 1e-7  # 41.25% is published as 41.3%, which Python would round to even
MAY_NOT_HOLD = "that depends on trials that have no verdict"


def percent(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    # Neither end is reached by rounding: 100% means every trial.
    shown = min(max(fraction, 0.001), 0.999) if 1e-9 < fraction < 1 - 1e-9 else fraction
    return f"{shown * 100 + _HALF_UP:.1f}%"


def whole_percent(fraction: float) -> str:
    return str(
        min(max(round(fraction * 100 + _HALF_UP), 1), 99) if 1e-9 < fraction < 1 - 1e-9 else round(fraction * 100)
    )


def points(difference: float) -> str:
    return f"{difference * 100 + math.copysign(_HALF_UP, difference):+.1f}".replace("-", "−")


def interval(row: Row) -> str:
    if row.ci_low is None or row.ci_high is None:
        return UNKNOWN
    return f"{row.ci_low * 100:.0f}–{row.ci_high * 100:.0f}%"


def rank_range(row: Row) -> str:
    return _span(row.rank_best, row.rank_worst)


def rank_range_as_scored(row: Row) -> str:
    """Empty unless trials without a verdict widen the range."""
    span = _span(row.rank_best_as_scored, row.rank_worst_as_scored)
    return "" if span == rank_range(row) else f"{span} as scored"


def _span(best: int | None, worst: int | None) -> str:
    if best is None:
        return UNKNOWN
    return str(best) if best == worst else f"{best}–{worst}"


def total_cost(cost: Sum) -> str:
    return f"≥ {money(cost.total)}" if cost.incomplete else money(cost.total)


def partial_mark(row: Row) -> str:
    if not row.partial:
        return ""
    if row.tasks < row.standings.task_count:
        return f"partial: {row.tasks:,} of {counted(row.standings.task_count, 'task')}"
    return f"partial: {counted(row.missing, 'planned trial')} missing"


def set_aside(row: Row) -> dict[str, str]:
    """How many of its trials a person voided or cancelled, by the name of the filter that finds them."""
    return {name: f"{getattr(row, name):,} {name}" for name in ("voided", "cancelled") if getattr(row, name)}


def marks(row: Row) -> list[str]:
    """What a reader must know before taking the row's score as comparable."""
    return list(filter(None, [row.distinction, partial_mark(row), *set_aside(row).values()]))


def some(names: Sequence[str], most: int = 3) -> str:
    return listed([*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else names)


def listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def left_out_note(results: Results) -> str:
    if not (names := [task.name for task in results.left_out]):
        return ""
    return f"Left out, because few of the results have {'it' if len(names) == 1 else 'them'}: {some(names)}."


def gap(difference: Difference) -> str:
    low, high = difference.interval
    return f"{points(difference.mean)} points, 95% interval {points(low)} to {points(high)}"


def these_tasks(number: int) -> str:
    return "this one task" if number == 1 else f"these {number:,} tasks"


def compact(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def errors_note(standings: Standings, other_way: Standings) -> str:
    """Whether first place depends on how errors count."""
    if not standings.ranked or not other_way.ranked:
        return ""
    leader, other = standings.ranked[0], other_way.ranked[0]
    if any(row.entry == leader.entry and row.rank == 1 for row in other_way.ranked):
        return ""
    how = "left out" if other_way.exclude_errors else "counted as not passed"
    return f"With errors {how}, {other.entry} comes first, with {percent(other.value)}."


def best_hope(standings: Standings) -> str:
    """What re-runs could do for the entry that they could take furthest."""
    hopeful = max((row for row in standings.ranked if row.errors), key=lambda row: row.score_max or 0, default=None)
    if hopeful is None:
        return ""
    return f"{hopeful.entry} could reach {percent(hopeful.score_max)} after {counted(hopeful.errors, 're-run')}."
