"""The sentence that says who is ahead and whether that is real, and the one that says what would settle it."""

from dataclasses import dataclass

from leaderboards.analysis import wording
from leaderboards.analysis.comparing import Comparison, Side
from leaderboards.analysis.standings import Row, Standings
from leaderboards.analysis.wording import percent


@dataclass(frozen=True)
class Verdict:
    headline: str
    named: tuple[Row, ...] = ()
    to_settle: str = ""  # the re-runs that the answer depends on

    def __str__(self) -> str:
        return f"{self.headline} {self.to_settle}".strip()


def verdict(standings: Standings) -> Verdict:
    if not standings.contestants:
        return Verdict("No trial has a verdict yet.")
    so_far = " so far" if any(row.unfinished for row in standings.rows) else ""
    leader = standings.contestants[0]
    rival = standings.closest_rival
    if rival is None:
        scores = f"{leader.entry} scores {percent(leader.value)}{so_far} (95% interval {wording.interval(leader)})"
        if len(standings.rows) > 1 and leader.rank:
            return Verdict(f"{scores}, and is the only entry that has all of the tasks.", (leader,))
        return Verdict(f"{scores}.", (leader,))
    sides = (Side(standings.results, row.entry, None, standings.tasks) for row in (leader, rival))
    comparison = Comparison(next(sides), next(sides), standings.exclude_errors)
    first_only_as_scored = leader.rank_worst_as_scored == 1 and leader.rank_worst != 1
    to_settle = comparison.reruns if first_only_as_scored else comparison.to_settle
    return Verdict(_headline(leader, rival, comparison, so_far), (leader, rival), to_settle)


def _headline(leader: Row, rival: Row, comparison: Comparison, so_far: str) -> str:
    difference = comparison.difference
    if not difference.tasks:
        return comparison.sentence
    tasks, gap = wording.these_tasks(difference.tasks), wording.gap(difference)
    if percent(leader.value) == percent(rival.value):
        return f"{leader.entry} and {rival.entry} are level at {percent(leader.value)}{so_far} on {tasks}."
    leads = f"{leader.entry} leads with {percent(leader.value)}{so_far}"
    if not difference.leads:
        return f"{leads}, but against {rival.entry} it is too close to call on {tasks} ({gap})."
    if not comparison.holds:
        return f"{leads}. As scored it is ahead of {rival.entry} on {tasks}, but {wording.MAY_NOT_HOLD} ({gap})."
    if leader.rank and leader.rank_worst != 1:
        return f"{leads}, ahead of {rival.entry} ({gap}), but among this many entries first place is open."
    return f"{leads}, and its lead over {rival.entry} is real on {tasks} ({gap})."
