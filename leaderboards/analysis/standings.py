"""Turns results into ranked rows, over all tasks or one cluster of them.

A figure is computed for all entries at once, and only when a row first asks for it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from leaderboards.analysis import differences
from leaderboards.analysis.results import Results
from leaderboards.analysis.scope import clusters, dataset_names
from trials.core.outcomes import Reason
from trials.core.statistics import paired, stats, undecided
from trials.core.statistics.stats import Flags, Floats, ratio, task_mean

RankRanges = dict[int, tuple[int, int]]  # the best and the worst rank, by position


@dataclass(frozen=True)
class Sum:
    """A total over the trials that recorded a figure."""

    recorded: float
    known: int
    unknown: int

    @property
    def total(self) -> float | None:
        return self.recorded if self.known else None

    @property
    def per_trial(self) -> float | None:
        return self.recorded / self.known if self.known else None

    @property
    def incomplete(self) -> bool:
        return bool(self.known and self.unknown)


class _Figure:
    """A row's share of the `Standings` array of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, row: "Row", owner: type) -> float | None:
        return _blanked(getattr(row.standings, self.name)[row.position])


class _Count:
    """A column of the tallies, added up over a row's tasks."""

    def __init__(self, column: str) -> None:
        self.column = column

    def __get__(self, row: "Row", owner: type) -> int:
        return int(row.total(self.column))


class Row:
    """One entry's figures. The three scores are fixed; the rest follow the choice of how errors count."""

    value = _Figure()  # the score that ranks
    score = _Figure()
    score_judged = _Figure()
    score_max = _Figure()
    se_tasks = _Figure()
    se_rerun = _Figure()
    ci_low = _Figure()
    ci_high = _Figure()
    mean_reward = _Figure()

    passed = _Count("passed")
    failed = _Count("failed")
    errors = _Count("errors")  # with those that were cancelled after their agent had started
    stopped = _Count("stopped")  # just those
    voided = _Count("voided_once")  # also if it was run again since, as are the cancelled
    cancelled = _Count("cancelled_once")
    server_errors = _Count(Reason.SERVER_ERROR)
    suspects = _Count("suspects")
    unfinished = _Count("unfinished")

    def __init__(self, standings: "Standings", position: int, tasks: int, partial: bool) -> None:
        self.standings = standings
        self.position = position  # in the results' grids
        self.entry = standings.results.entries[position]
        self.tasks = tasks
        self.partial = partial
        self.rank: int | None = None

    def total(self, column: str) -> float:
        return self.standings.totals(column)[self.position]

    @property
    def rank_best(self) -> int | None:
        return self._open_rank(min, self.standings.open_ranks)

    @property
    def rank_worst(self) -> int | None:
        return self._open_rank(max, self.standings.open_ranks)

    @property
    def rank_best_as_scored(self) -> int | None:
        return self._open_rank(min, self.standings.open_ranks_as_scored)

    @property
    def rank_worst_as_scored(self) -> int | None:
        return self._open_rank(max, self.standings.open_ranks_as_scored)

    def _open_rank(self, end: Callable[..., int], ranges: RankRanges) -> int | None:
        # With errors left out, a pair's common tasks may order it otherwise than its scores do.
        return self.rank and end(*ranges[self.position], self.rank)

    @property
    def missing(self) -> int:
        """Trials that its imported jobs planned, and lack."""
        return int(self.standings.results.missing[:, self.position].sum())

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.errors

    @property
    def server_error_rate(self) -> float | None:
        return self.server_errors / self.trials if self.trials else None

    @property
    def any_of(self) -> list[float | None]:
        """pass@1, pass@2, ..."""
        return [_blanked(any_of[self.position]) for any_of, _ in self.standings.curves()]

    def pass_at(self, k: int) -> float | None:
        return self._on_curve(k, 0)

    def pass_all(self, k: int) -> float | None:
        return self._on_curve(k, 1)

    def _on_curve(self, k: int, which: int) -> float | None:
        curves = self.standings.curves(k)
        return _blanked(curves[k - 1][which][self.position]) if k <= len(curves) else None

    @property
    def cost(self) -> Sum:
        return self._sum("cost", self.total("cost"))

    @property
    def tokens(self) -> Sum:
        return self._sum("tokens", self.total("tokens_in") + self.total("tokens_out"))

    @property
    def input_tokens(self) -> int | None:
        return int(self.total("tokens_in")) if self.tokens.known else None

    @property
    def output_tokens(self) -> int | None:
        return int(self.total("tokens_out")) if self.tokens.known else None

    @property
    def seconds(self) -> Sum:
        known = int(self.total("time_known"))
        return Sum(self.total("time"), known, self.trials - known)

    def _sum(self, name: str, recorded: float) -> Sum:
        return Sum(recorded, int(self.total(f"{name}_known")), int(self.total(f"{name}_unknown")))

    @property
    def distinction(self) -> str:
        return self.standings.distinctions[self.entry.pk]


class Standings:
    def __init__(self, results: Results, exclude_errors: bool, cluster: str, tasks: Sequence[int] | slice) -> None:
        self.results, self.exclude_errors, self.cluster = results, exclude_errors, cluster
        self.tasks = tasks
        self._totals: dict[str, list[float]] = {}
        self._passed = self._grid("passed")
        self._judged = self._passed + self._grid("failed")
        self._finished = self._judged + self._grid("errors")
        self._counted = self._judged if exclude_errors else self._finished
        self._rates = ratio(self._passed, self._counted)
        self._curves: list[tuple[Floats, Floats]] = []
        self._further_curves = stats.pass_curves(self._passed, self._counted)
        self.task_count = self._rates.shape[1]
        self.value = task_mean(self._rates)
        self.ci_low, self.ci_high = stats.interval(self.value, stats.task_count(self._rates))
        self.rows = self._ranked_rows()
        self.ranked = [row for row in self.rows if row.rank]

    @cached_property
    def datasets(self) -> list[str]:
        tasks = self.results.tasks
        return dataset_names(tasks[self.tasks] if isinstance(self.tasks, slice) else (tasks[at] for at in self.tasks))

    @cached_property
    def distinctions(self) -> dict[int, str]:
        return differences.distinctions(self.results.entries)

    def _grid(self, column: str) -> Floats:
        return self.results[column][:, self.tasks]

    def _ranked_rows(self) -> list[Row]:
        """Best first, then the partial ones, then those without a score. Equal scores share a rank."""
        tried = np.count_nonzero(self._finished, axis=1).tolist()
        # Whatever else an unfinished import lacks, it takes nothing from a single task that it has.
        one_task = self.task_count == 1 and bool(self.results.scope.tasks or len(self.results.tasks) > 1)
        done = self._finished > 0 if one_task else self.results.done[:, self.tasks]
        whole = done.all(axis=1).tolist()
        rows = [Row(self, at, tried[at], not whole[at]) for at, planned in enumerate(self.totals("planned")) if planned]
        scores = np.round(np.nan_to_num(self.value, nan=-1), 9).tolist()
        names = self.results.entry_names
        rows.sort(key=lambda row: (scores[row.position] < 0, row.partial, -scores[row.position], names[row.position]))
        first_with: dict[float, int] = {}
        for place, row in enumerate(rows, 1):
            if not row.partial and scores[row.position] >= 0:
                row.rank = first_with.setdefault(scores[row.position], place)
        return rows

    def totals(self, column: str) -> list[float]:
        if column not in self._totals:
            self._totals[column] = self._grid(column).sum(axis=1).tolist()
        return self._totals[column]

    @cached_property
    def score(self) -> Floats:
        return task_mean(ratio(self._passed, self._finished))

    @cached_property
    def score_judged(self) -> Floats:
        return task_mean(ratio(self._passed, self._judged))

    @cached_property
    def score_max(self) -> Floats:
        return task_mean(ratio(self._passed + self._grid("errors"), self._finished))

    @cached_property
    def se_tasks(self) -> Floats:
        return stats.se_tasks(self._rates)

    @cached_property
    def se_rerun(self) -> Floats:
        return stats.se_rerun(self._passed, self._counted)

    @cached_property
    def mean_reward(self) -> Floats:
        return task_mean(ratio(self._grid("rewards"), self._counted))

    def curves(self, k: int | None = None) -> list[tuple[Floats, Floats]]:
        """pass@k and pass^k from 1 up to at least this k, or as far as they go."""
        self._curves += islice(self._further_curves, k and max(k - len(self._curves), 0))
        return self._curves

    @cached_property
    def field(self) -> list[Row]:
        """The rows that are tested against each other: the contestants, and any whose every trial is an error."""
        return [row for row in self.rows if not row.partial] if self.ranked else self.contestants

    @cached_property
    def _pairs(self) -> paired.Pairs:
        return paired.all_pairs(self._rates[[row.position for row in self.field]])

    @cached_property
    def _weakest_pairs(self) -> paired.Pairs:
        prospects = self.results.prospects[:, self.tasks][[row.position for row in self.field]]
        return undecided.weakest_pairs(prospects) if prospects.undecided.any() else self._pairs

    @cached_property
    def _wins_as_scored(self) -> Flags:
        return paired.clear_wins(self._pairs)

    @cached_property
    def _wins(self) -> Flags:
        return self._wins_as_scored & paired.clear_wins(self._weakest_pairs)

    @cached_property
    def open_ranks(self) -> RankRanges:
        """The ranks that the paired tests allow, however the trials without a verdict turn out."""
        return self._ranges(self._wins)

    @cached_property
    def open_ranks_as_scored(self) -> RankRanges:
        return self._ranges(self._wins_as_scored)

    def _ranges(self, wins: Flags) -> RankRanges:
        best, worst = (1 + wins.sum(axis=0)).tolist(), (len(wins) - wins.sum(axis=1)).tolist()
        return {row.position: ends for row, ends in zip(self.field, zip(best, worst, strict=True), strict=True)}

    @property
    def closest_rival(self) -> Row | None:
        """The entry that the first is least clearly ahead of. Among equals, the one that scores highest."""

        def distance(at: int) -> tuple[bool, bool, bool, float, float]:
            as_scored, weakest = self._pairs.between(0, at), self._weakest_pairs.between(0, at)
            score, doubt = round(self.field[at].value or 0, 9), np.nan_to_num(as_scored.p_value, nan=1)
            return as_scored.leads, as_scored.leads and weakest.leads, bool(self._wins[0, at]), -score, -doubt

        return self.field[min(range(1, len(self.field)), key=distance)] if len(self.field) > 1 else None

    @property
    def contestants(self) -> list[Row]:
        """The ranked rows or, while no entry has every task, those with any score."""
        return self.ranked or [row for row in self.rows if row.value is not None]

    @cached_property
    def usual_k(self) -> int:
        """The largest k that every contestant has a pass@k for."""
        counted = self._counted[[row.position for row in self.contestants]]
        return int(counted[counted > 0].min()) if counted.any() else 1

    def difference(self, first: Row, second: Row) -> paired.Difference:
        return paired.difference(self._rates[first.position], self._rates[second.position])


class Board:
    """A scope's results under one choice of how errors count."""

    def __init__(self, results: Results, exclude_errors: bool = False) -> None:
        self.results = results
        self.exclude_errors = exclude_errors

    @cached_property
    def overall(self) -> Standings:
        return self.standings("", slice(None))

    @property
    def repeats(self) -> int:
        """The most trials that any entry has or awaits on one task."""
        return int(np.max(self.results.counted(False) + self.results["unfinished"], initial=1))

    def by(self, clustering: str) -> Iterator[Standings]:
        for name, positions in clusters(self.results.tasks, clustering).items():
            yield self.standings(name, positions)

    def standings(self, cluster: str, tasks: Sequence[int] | slice) -> Standings:
        return Standings(self.results, self.exclude_errors, cluster, tasks)


def _blanked(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
