"""Which tasks a leaderboard covers, where nothing but imported results says what a dataset holds.

To expect every task that any run has would let one run with an extra task make all others partial. To expect only
those that all runs have would let one short run shrink the leaderboard. So the runs vote.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from leaderboards.analysis.scope import TaskInfo
from trials.core.statistics.stats import Flags


def covered(tasks: Sequence[TaskInfo], tried: Flags, entries: NDArray[np.int64], whole: Flags) -> Flags:
    """Whether each task has its files here, or is in the usual set of its dataset.

    A run is one entry in one job. For each, `tried` has the tasks of its job, `entries` has its entry, and `whole`
    says that it lacks none of the trials that it planned.
    """
    expected = np.array([bool(task.digest) for task in tasks], dtype=bool)
    datasets = np.array([task.dataset_id for task in tasks])
    for dataset in set(datasets[~expected].tolist()):
        own = tried & (datasets == dataset)
        # Runs that were cut short show which tasks exist, but must not outvote a whole one.
        expected |= _usual(own, entries)
        if not whole.all():
            expected |= _usual(own[whole], entries[whole])
    return expected


def _usual(tried: Flags, entries: NDArray[np.int64]) -> Flags:
    """The set of tasks for which its size times the number of entries that ran just that set is largest.

    An entry has run the set of each of its runs, and that of all of them together. Sets that tie are joined.
    """
    weights: Counter[bytes] = Counter()
    for entry in np.unique(entries):
        runs = tried[entries == entry]
        weights.update({tasks.tobytes(): int(tasks.sum()) for tasks in (*runs, runs.any(axis=0))})
    usual, most = np.zeros(tried.shape[1], dtype=bool), max(weights.values(), default=0)
    for tasks, weight in weights.items():
        if weight == most:
            usual |= np.frombuffer(tasks, dtype=bool)
    return usual
