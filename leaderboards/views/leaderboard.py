from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.template.response import TemplateResponse
from django.urls import reverse

from leaderboards.analysis.results import load, versions_with_results
from leaderboards.analysis.scope import CLUSTERINGS, LABELS, Scope
from leaderboards.analysis.standings import Board
from leaderboards.analysis.tallies import ERROR_REASONS
from leaderboards.reports.html import clusters, overview
from leaderboards.reports.html.links import Links
from leaderboards.views.common import Select, carried, errors_select, explains_bad_input, select
from leaderboards.views.export import leaderboard_download
from leaderboards.views.forms import Query
from trials.core.outcomes import Outcome
from trials.jobs.status.causes import Cause
from trials.jobs.status.filters import TrialFilter
from trials.models import Dataset, Entry, Job
from trials.web.common.base_tables import paged
from trials.web.common.downloads import csv_download
from trials.web.common.live import jobs_stamp, live

_ENTRIES_A_PAGE = 30
_CLUSTERS_A_PAGE = 20
_MOST_JOBS_OFFERED = 200


@explains_bad_input
@live(jobs_stamp)
def leaderboard(request: HttpRequest) -> HttpResponseBase:
    query = Query(request.GET)
    scope, by = query.scope(), query.given["by"]
    if "export" in request.GET:
        return leaderboard_download(request, [scope], query.choices)
    board = Board(load(scope), query.exclude_errors)
    k = query.given["k"] or board.overall.usual_k
    if by and "leaders-export" in request.GET:
        leaders = clusters.leaders_sheet(board, by, k)
        return csv_download(request, f"leaders-by-{by}.csv", leaders.header, leaders.rows)
    links = Links.of(board.results, query.exclude_errors, query.given["k"])
    labelled = overview.labelled(board)
    dataset = scope.version.dataset if scope.version else scope.dataset
    context: dict[str, Any] = overview.verdict(board) | {
        "scope": scope,
        "dataset": dataset,
        "newer_version": scope.version
        and scope.version.dataset.versions.filter(number__gt=scope.version.number).order_by("number").last(),
        "by": by,
        "k": k,
        "links": links,
        "selects": _selects(board, dataset, k, query.given["k"]),
        "carried": carried(request, ["by", "show", "entry", "task", *LABELS, *_several(scope)]),
        "notices": query.notices,
        "narrowings": _narrowings(board, links),
        "tabs": [
            (name, links.page("leaderboard", by=name))
            for name in ["", *CLUSTERINGS]
            if name in ("", by, "task", *labelled)
        ],
        "downloads": _downloads(links, by),
        "compare_address": links.page("compare"),
        "other_way_address": links.page("leaderboard", by=by, errors="" if query.exclude_errors else "exclude"),
        "banner": _banner(board, links),
        "labelled": labelled,
    }
    context["undecided_address"] = links.undecided(row.entry for row in context["verdict"].named)
    if not by:
        context |= overview.overall(board, k, links)
        paged(request, context["table"], _ENTRIES_A_PAGE)
    if clustering := by or next((label for label in labelled if label not in scope.labels), ""):
        context |= _clusters(request, board, links, clustering, query, k)
    return TemplateResponse(request, "leaderboards/leaderboard.html", context)


def _clusters(request: HttpRequest, board: Board, links: Links, by: str, query: Query, k: int) -> dict[str, Any]:
    alone = bool(query.given["by"])
    page = Paginator(clusters.listed(board, by), _CLUSTERS_A_PAGE).get_page(request.GET.get("page") if alone else 1)
    shown = clusters.linked(board, by, list(page), links)
    show = query.given["show"] or "score"
    figures = {"score": "Score", "any": f"pass@{k}", "all": f"pass^{k}", "errors": "Error rate"}
    return {
        "heat": clusters.heat_map(board, by, shown, show, k, None if alone else _ENTRIES_A_PAGE),
        "figures": figures,
        "cluster_page": page,
        "cluster_table": clusters.ClusterTable(board, by, shown, k) if alone else None,
        "cluster_address": links.page("leaderboard", by=by),
        "cluster_download": links.page("export", "leaderboard", by=by),
    }


def _banner(board: Board, links: Links) -> dict[str, Any]:
    """What the re-run banner shows, from the tallies: its own tag would count all the trials again."""
    trials = TrialFilter(QueryDict(links.trial_query)).qs.filter(outcome=Outcome.ERROR)
    here = [at for at, task in enumerate(board.results.tasks) if task.digest]
    counts = Counter({reason: int(board.results[reason].sum()) for reason in ERROR_REASONS})
    causes = [
        Cause(reason, count, int(board.results[reason][:, here].sum()), trials.filter(reason=reason))
        for reason, count in counts.most_common()
        if count
    ]
    return {
        "causes": causes,
        "suspects": int(board.results["suspects"].sum()),
        "runnable": sum(cause.runnable for cause in causes),
    }


def _selects(board: Board, dataset: Dataset | None, k: int, chosen_k: int | None) -> list[Select]:
    scope = board.results.scope
    versions = list(versions_with_results())
    if scope.jobs:
        datasets = list(Dataset.objects.filter(versions__jobs__in=scope.jobs).distinct())
        options: list[tuple[object, object]] = [("", "All of the job's")] * (len(datasets) > 1)
        jobs = Job.objects.filter(versions__dataset__in=datasets)
    else:
        datasets = list(dict.fromkeys([version.dataset for version in versions] + ([dataset] if dataset else [])))
        options = []
        jobs = Job.objects.filter(versions__dataset=dataset)
    selects = [select("dataset", "Dataset", options + [(one.pk, one) for one in datasets], dataset and dataset.pk)]

    if scope.version and dataset:
        current = dataset.current_version
        own = {version for version in versions if version.dataset == dataset} | {scope.version, current}
        titles = {one.pk: f"{one.number} (current)" if one == current else one.number for one in own}
        if len(titles) > 1:
            selects.append(select("version", "Version", sorted(titles.items(), reverse=True), scope.version.pk))

    names = dict(jobs.values_list("pk", "name")[:_MOST_JOBS_OFFERED]) | {job.pk: job.name for job in scope.jobs}
    selects.append(_any_of("job", "All jobs", names, [job.pk for job in scope.jobs]))
    entries = Entry.objects.filter(lanes__job__in=board.results.jobs).values_list("agent", "model").distinct()
    for at, (name, chosen) in enumerate([("agent", scope.agents), ("model", scope.models)]):
        values = sorted({entry[at] for entry in entries if entry[at]} | set(chosen))
        selects.append(_any_of(name, f"All {name}s", {value: value for value in values}, chosen))

    ks = sorted({*range(1, min(board.repeats, 100) + 1), k})
    usual = board.overall.usual_k
    selects.append(select("k", "k", [("" if one == usual != chosen_k else one, one) for one in ks], chosen_k or ""))
    return [*(one for one in selects if one.name not in _several(scope)), errors_select(board.exclude_errors)]


def _any_of(name: str, everything: str, titles: dict[Any, str], chosen: Sequence[object]) -> Select:
    return select(name, name.capitalize(), [("", everything), *titles.items()], chosen[0] if chosen else "")


def _several(scope: Scope) -> dict[str, str]:
    """The filters for which the address names more values than their select could show, or pass on."""
    chosen: dict[str, Sequence[object]] = {"job": scope.jobs, "agent": scope.agents, "model": scope.models}
    return {name: ", ".join(map(str, values)) for name, values in chosen.items() if len(values) > 1}


def _narrowings(board: Board, links: Links) -> list[tuple[str, str]]:
    """The filters that no select shows, each with the address that drops it."""
    scope: Scope = links.scope
    titles = scope.labels | _several(scope)
    if scope.tasks:
        titles["task"] = ", ".join(task.name for task in board.results.tasks)
    if scope.entries:
        titles["entry"] = ", ".join(map(str, board.results.entries))
    return [(f"{name}: {title}", links.page("leaderboard", **{name: ""})) for name, title in titles.items()]


def _downloads(links: Links, by: str) -> dict[str, list[tuple[str, str]]]:
    def board(**choices: str) -> str:
        return links.page("export", "leaderboard", **choices)

    def rows(kind: str) -> list[tuple[str, str]]:
        address = links.page("export", kind)
        if kind != "tasks":
            address = f"{reverse('export', args=[kind])}?{links.trial_query}"
            if links.exclude_errors:
                address += "&errors=exclude"
        return [("CSV", address), ("JSON", f"{address}&format=json")]

    formats = {"CSV": "csv", "JSON": "json", "Markdown": "md", "HTML report": "html"}
    layouts = ("leaderboard", "all_metrics", "aggregate_metrics")
    rules = {"Any false Boolean or error fails": "any", "Only success, pass or correct": "named"}
    return {
        "Leaderboard": [(title, board(format=format, by=by)) for title, format in formats.items()],
        **{kind.capitalize(): rows(kind) for kind in ("trials", "attempts", "tasks")},
        "Goose": [(f"{layout}.csv", board(format="goose", layout=layout)) for layout in layouts],
        "Goose's pass counts": [(title, board(format="goose", pass_rule=rule)) for title, rule in rules.items()],
    }
