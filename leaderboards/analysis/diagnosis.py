"""What a task's results say about the task itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from leaderboards.analysis.standings import Row
from trials.core.figures import counted

_OFTEN_UNJUDGED = 0.2
_CONTROLS = ("oracle", "nop")


@dataclass(frozen=True)
class TaskWarning:
    title: str
    detail: str


def warnings(rows: Sequence[Row]) -> list[TaskWarning]:
    """`rows` are the standings on the one task."""
    judged = [row for row in rows if row.passed or row.failed]
    agents = [row for row in judged if row.entry.agent not in _CONTROLS]
    oracle_failures = sum(row.failed for row in rows if row.entry.agent == "oracle")
    nop_passes = sum(row.passed for row in rows if row.entry.agent == "nop")
    repeated = [row for row in judged if row.passed + row.failed > 1]
    mixed = [row for row in repeated if row.passed and row.failed]
    errors, trials = sum(row.errors for row in rows), sum(row.trials for row in rows)

    found = []
    if oracle_failures:
        detail = f"Its own solution failed {counted(oracle_failures, 'time')}. Check the solution and the tests."
        found.append(TaskWarning("The oracle fails", detail))
    if nop_passes:
        detail = f"Doing nothing passed {counted(nop_passes, 'time')}. The tests may not check the work."
        found.append(TaskWarning("Nop passes", detail))
    if agents and not any(row.passed for row in agents):
        failures = counted(sum(row.failed for row in agents), "judged trial")
        found.append(TaskWarning("Nobody solves it", f"No agent passed in {failures}. It is very hard, or broken."))
    if any(row.entry.agent in _CONTROLS for row in mixed):
        found.append(TaskWarning("It is flaky", "The same fixed actions both passed and failed. Check the tests."))
    elif len(mixed) * 2 > len(repeated):
        detail = f"Of the entries that repeated it, {len(mixed)} of {len(repeated)} both passed and failed."
        found.append(TaskWarning("It is flaky", detail))
    if errors > 1 and errors >= _OFTEN_UNJUDGED * trials:
        found.append(TaskWarning("It often has no verdict", f"{errors:,} of {trials:,} trials could not be judged."))
    return found
