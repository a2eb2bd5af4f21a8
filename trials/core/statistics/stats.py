"""The figures of each entry, as docs/statistics.md defines them. Arrays are entries by tasks, and NaN means unknown."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

Z_95 = 1.959963984540054
# Means of fractions that are equal on paper differ in their last bits: 7 of 10 must meet 0.7.
TOLERANCE = 1e-9


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Divides, and gives NaN where there is nothing to divide by."""
    quotient: Floats = top / np.where(bottom > 0, bottom, np.nan)
    return quotient


def task_count(values: Floats) -> Floats:
    count: Floats = np.sum(~np.isnan(values), axis=-1, dtype=float)
    return count


def task_mean(values: Floats) -> Floats:
    """Tasks weigh the same, and those without a value are left out."""
    return ratio(np.nansum(values, axis=-1), task_count(values))


def se_tasks(rates: Floats) -> Floats:
    tasks = task_count(rates)
    squares = np.nansum((rates - task_mean(rates)[..., None]) ** 2, axis=-1)
    return np.sqrt(ratio(squares, tasks * (tasks - 1)))


def rerun_variance(passed: Floats, trials: Floats) -> Floats:
    """How much each task's pass rate varies from run to run. One trial cannot tell."""
    rates = ratio(passed, trials)
    return ratio(rates * (1 - rates), trials - 1)


def se_rerun(passed: Floats, trials: Floats) -> Floats:
    variance = np.where(trials > 0, rerun_variance(passed, trials), 0).sum(axis=-1)
    return ratio(np.sqrt(variance), np.sum(trials > 0, axis=-1))


def interval(score: Floats, tasks: Floats) -> tuple[Floats, Floats]:
    """Wilson's 95% interval with a task as one sample.

    A pass rate varies at most as much as a single pass or fail does, so with repeats it errs on the wide side.
    """
    weight = ratio(np.full_like(score, Z_95**2), tasks)
    centre = (score + weight / 2) / (1 + weight)
    half = np.sqrt(weight * score * (1 - score) + weight**2 / 4) / (1 + weight)
    return np.where(score == 0, 0, centre - half), np.where(score == 1, 1, centre + half)


def pass_curves(passed: Floats, trials: Floats) -> Iterator[tuple[Floats, Floats]]:
    """pass@k and pass^k for k = 1, 2, ..., while any entry has k trials on each task that it tried."""
    fewest = np.min(trials, axis=-1, where=trials > 0, initial=np.inf)
    tasks = np.sum(trials > 0, axis=-1, dtype=float)
    failed, none_pass, all_pass = trials - passed, (trials > 0).astype(float), (trials > 0).astype(float)
    for drawn in range(int(np.max(fewest, where=np.isfinite(fewest), initial=0))):
        # C(x, k) / C(n, k) as a running product, which cannot overflow.
        left = np.maximum(trials - drawn, 1)
        none_pass *= np.maximum(failed - drawn, 0) / left
        all_pass *= np.maximum(passed - drawn, 0) / left
        scored = np.where(fewest > drawn, tasks, 0)
        yield 1 - ratio(none_pass.sum(axis=-1), scored), ratio(all_pass.sum(axis=-1), scored)


def pareto_front(costs: list[float], scores: list[float]) -> list[int]:
    """The indexes of the points that no cheaper or equally cheap point beats, cheapest first."""
    front: list[int] = []
    for index in sorted(range(len(costs)), key=lambda index: (costs[index], -scores[index])):
        if not front or scores[index] > scores[front[-1]] + TOLERANCE:
            front.append(index)
    return front
