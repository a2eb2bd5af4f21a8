from dataclasses import replace
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.template.response import TemplateResponse

from leaderboards.analysis.comparing import Comparison, Side
from leaderboards.analysis.differences import differing
from leaderboards.analysis.results import load
from leaderboards.analysis.scope import LABELS, Scope
from leaderboards.analysis.standings import Board
from leaderboards.reports.html import cells
from leaderboards.reports.html.links import ERRORS, Links
from leaderboards.reports.html.pair_tables import PairTable, SharedTable
from leaderboards.views.common import carried, errors_select, explains_bad_input, select
from leaderboards.views.forms import Query
from trials.models import Entry, Job
from trials.web.common.base_tables import csv_export, paged
from trials.web.common.live import jobs_stamp, live

_MOST_JOBS_OFFERED = 200


def side_scope(scope: Scope, job: Job | None) -> Scope:
    return replace(scope, jobs=[job], version=None, dataset=None) if job else scope


@explains_bad_input
@live(jobs_stamp)
def compare(request: HttpRequest) -> HttpResponseBase:
    query = Query(request.GET)
    scope = query.scope()
    links = Links(scope, query.exclude_errors)
    jobs = query.given["job_a"], query.given["job_b"]
    boards = {job: Board(load(side_scope(scope, job)), query.exclude_errors) for job in set(jobs)}
    offered = [[row.entry for row in boards[job].overall.rows] for job in jobs]
    entries = _entries(query, offered, apart=jobs[0] != jobs[1])

    known = Job.objects.filter(versions__dataset__name__in={task.dataset for task in boards[jobs[0]].results.tasks})
    names = dict(known.values_list("pk", "name")[:_MOST_JOBS_OFFERED]) | {job.pk: job.name for job in jobs if job}
    pooled = ", ".join(map(str, scope.jobs)) or "All jobs"
    selects = []
    for name, job, entry, options in zip("ab", jobs, entries, offered, strict=True):
        selects.append(select(name, name.upper(), [(one.pk, one) for one in options], entry and entry.pk))
        selects.append(select(f"job_{name}", f"{name.upper()} in", [("", pooled), *names.items()], job and job.pk))
    context: dict[str, Any] = {
        "scope": scope,
        "leaderboard_address": links.page("leaderboard"),
        "notices": query.notices + _replacements(query, entries),
        "selects": [*selects, errors_select(query.exclude_errors)],
        "carried": carried(request, ["dataset", "version", "job", "agent", "model", "entry", "task", *LABELS]),
    }
    if entries[0] is None or entries[1] is None or (entries[0], jobs[0]) == (entries[1], jobs[1]):
        return TemplateResponse(request, "leaderboards/compare.html", context)

    def comparison_of(first: Entry, second: Entry) -> Comparison:
        a, b = (Side(boards[job].results, entry, job) for job, entry in zip(jobs, (first, second), strict=True))
        return Comparison(a, b, query.exclude_errors)

    comparison = comparison_of(entries[0], entries[1])
    sides = {"a": entries[0].pk, "b": entries[1].pk, "job_a": jobs[0] and jobs[0].pk, "job_b": jobs[1] and jobs[1].pk}
    tables = _tables(comparison, links, sides)
    in_both = [entry for entry in offered[0] if entry in offered[1]] if all(jobs) and jobs[0] != jobs[1] else []
    shared = SharedTable([comparison_of(entry, entry) for entry in in_both if len(in_both) > 1], links, sides)
    if download := csv_export(request, shared, *tables.values()):
        return download
    context |= _figures(comparison, query.exclude_errors) | {
        "tables": {title: paged(request, table, 15) for title, table in tables.items()},
        "shared": shared,
    }
    return TemplateResponse(request, "leaderboards/compare.html", context)


def _entries(query: Query, offered: list[list[Entry]], apart: bool) -> list[Entry | None]:
    """Those asked for, else the best two; between two jobs, the best that both have."""
    second = set(offered[1])
    preferred = [query.given["a"], *(entry for entry in offered[0] if entry in second), *offered[0]]
    a = next((entry for entry in preferred if entry in offered[0]), None)
    preferred = [query.given["b"], a if apart else None, *(entry for entry in offered[1] if entry != a), a]
    return [a, next((entry for entry in preferred if entry in second), None)]


def _replacements(query: Query, shown: list[Entry | None]) -> list[str]:
    return [
        f"{asked} has no trials here, so {name.upper()} is {entry} instead."
        for name, entry in zip("ab", shown, strict=True)
        if (asked := query.given[name]) and entry and entry != asked
    ]


def _tables(comparison: Comparison, links: Links, sides: dict[str, object]) -> dict[str, PairTable]:
    differing = [pair for pair in comparison.pairs if pair.gap]
    groups = {
        ("only-a", "Only A solves"): [pair for pair in differing if not pair.b.passed],
        ("only-b", "Only B solves"): [pair for pair in differing if not pair.a.passed],
        ("both", "Both solve, at different rates"): [pair for pair in differing if pair.a.passed and pair.b.passed],
    }
    return {title: PairTable(name, comparison, pairs, links, sides) for (name, title), pairs in groups.items()}


def _figures(comparison: Comparison, exclude_errors: bool) -> dict[str, Any]:
    gap = comparison.difference
    low, high = gap.interval
    reach = min(1, 1.25 * max(abs(low), abs(high)))
    sides = [
        {
            "name": name,
            "side": side,
            "score": score,
            "errors": errors,
            "address": Links.of(side.results).trials(side.entry.pk),
            "errors_address": Links.of(side.results).trials(side.entry.pk, **ERRORS),
        }
        for name, side, score, errors in zip(
            "AB", (comparison.a, comparison.b), comparison.scores, comparison.errors, strict=True
        )
    ]
    return {
        "comparison": comparison,
        "sides": sides,
        "undecided_address": _undecided_address(comparison),
        "differences": differing([comparison.a.entry, comparison.b.entry]),
        "named": [comparison.a, comparison.b],
        "bar": cells.range_bar(*(0.5 + share / reach / 2 for share in (low, gap.mean, high))) if gap.tasks else "",
        "alike": sum(not pair.gap for pair in comparison.pairs),
        "exclude_errors": exclude_errors,
    }


def _undecided_address(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    links = Links.of(a.results)
    if a.job != b.job:
        links = Links(replace(a.results.scope, jobs=[*a.results.jobs, *b.results.jobs], version=None))
    return links.undecided([a.entry, b.entry])
