"""What leaderboards, comparisons and the gate call sure, against SciPy's verdict on every outcome of the errors."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import t

from leaderboards.analysis.comparison import Comparison
from leaderboards.analysis.conclusion import REAL, conclusion, lead
from leaderboards.analysis.leaderboard import Leaderboard
from leaderboards.analysis.scope import Scope
from leaderboards.reports.gating import gate
from tests.leaderboards.results import make_version, record

pytestmark = pytest.mark.django_db

PAIRS = list(combinations(range(3), 2))


def random_trials(random):
    """Letters for three entries by tasks by repeats, of which a few are undecided."""
    shape = 3, random.integers(6, 11), random.integers(1, 4)
    skill = random.choice([0.95, 0.95, 0.5, 0.05, 0.05], 3, replace=False)
    trials = np.where(random.random(shape) < skill[:, None, None], "P", "F")
    trials.flat[random.choice(trials.size, 4, replace=False)] = random.choice(list("EEX."), 4)
    return trials


def words_of(trials):
    return " ".join(map("".join, trials))


def every_outcome(trials):
    undecided = np.flatnonzero(np.isin(trials, list("EX.")))
    for passes in product([False, True], repeat=len(undecided)):
        passed = trials == "P"
        passed.flat[undecided] = passes
        yield passed.mean(axis=2)


def p_value(gaps):
    if np.ptp(gaps) < 1e-9:
        return 0.5 ** (len(gaps) - 1) if gaps[0] else 1
    return 2 * t.sf(abs(gaps.mean()) / gaps.std(ddof=1) * len(gaps) ** 0.5, len(gaps) - 1)


def wins(rates):
    """The pairs of winner and loser, each tested alone, and with Holm's correction."""
    tests = sorted(
        (p_value(rates[a] - rates[b]), (a, b) if rates[a].sum() > rates[b].sum() else (b, a)) for a, b in PAIRS
    )
    passed = np.logical_and.accumulate([p < 0.05 / (len(tests) - step) for step, (p, _) in enumerate(tests)])
    return {pair for p, pair in tests if p < 0.05}, {pair for (_, pair), ok in zip(tests, passed, strict=True) if ok}


@pytest.mark.parametrize("exclude_errors", [False, True])
def test_no_outcome_undoes_what_a_leaderboard_or_comparison_calls_real(exclude_errors):
    random, seen = np.random.default_rng(int(exclude_errors)), Counter()
    for case in range(30):
        trials = random_trials(random)
        job = record(make_version(trials.shape[1], f"case{case}"), dict(zip("012", map(words_of, trials), strict=True)))
        board = Leaderboard.of(Scope(jobs=[job], exclude_errors=exclude_errors))
        alone, corrected = (set.intersection(*sets) for sets in zip(*map(wins, every_outcome(trials)), strict=True))
        index = {row: int(row.entry.agent) for row in board.rows}
        for a, b in combinations(board.rows, 2):
            comparison = Comparison(a, b)
            pair = (index[a], index[b]) if comparison.difference.mean > 0 else (index[b], index[a])
            assert pair in alone or not comparison.holds, trials
            seen["real"] += comparison.holds
            seen["only as scored"] += comparison.difference.significant and not comparison.holds
        for row in board.ranked:
            best, worst = row.rank_range()
            assert best <= 1 + sum(loser == index[row] for _, loser in corrected), trials
            assert worst >= 3 - sum(winner == index[row] for winner, _ in corrected), trials
        if lead(board) == REAL or "is real" in conclusion(board).headline:
            assert sum(winner == index[board.rows[0]] for winner, _ in corrected) == 2, trials
            seen["first"] += 1
    assert min(seen[kind] for kind in ("real", "only as scored", "first")) >= 2, seen


def test_the_gate_answers_only_what_every_outcome_would():
    random, seen = np.random.default_rng(2), Counter()
    for case in range(30):
        trials = random_trials(random)
        version = make_version(trials.shape[1], f"case{case}")
        new, old = (record(version, {"a": words_of(own)}) for own in trials[:2])
        outcomes = list(every_outcome(trials))
        checks = [
            (gate(new, baseline=old), {int((1, 0) in wins(rates)[0]) for rates in outcomes}),
            (gate(new, 0.85), {int(rates[0].mean() < 0.85 - 1e-9) for rates in outcomes}),
        ]
        for result, codes in checks:
            assert result.exit_code == 3 or codes == {result.exit_code}, trials
            seen[result.exit_code] += 1
    assert min(seen[code] for code in (0, 1, 3)) >= 3, seen
