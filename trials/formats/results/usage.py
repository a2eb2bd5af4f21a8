"""Tokens and cost, from a tool's own totals and from the trajectories of an agent and its sub-agents."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import reduce
from operator import truediv
from pathlib import Path, PurePosixPath
from typing import Any

from trials.core.records import Usage
from trials.formats.results import atif
from trials.formats.results.folders import Folder, Unreadable
from trials.formats.results.found import Notes

_METRICS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd")
_MAX_SUBAGENT_DEPTH = 20


def corrected(usage: Usage) -> Usage:
    """Some agents count cached tokens apart from the input, and many write a cost of 0 when they know no price."""
    if (cached := usage.cached_tokens or 0) > (usage.input_tokens or 0):
        usage = replace(usage, input_tokens=(usage.input_tokens or 0) + cached)
    if usage.cost_usd == 0 and (usage.input_tokens or usage.output_tokens):
        usage = replace(usage, cost_usd=None)
    return usage


def of_agent(recorded: Usage, trajectories: list[dict[str, Any]], home: Folder, notes: Notes) -> Usage:
    """`recorded` is the tool's total. `trajectories` are the parts of one conversation, whose files are in `home`."""
    return corrected(_Reader(home, notes).total(recorded, trajectories, _MAX_SUBAGENT_DEPTH))


class _Reader:
    def __init__(self, home: Folder, notes: Notes) -> None:
        self._home, self._notes = home, notes
        self._seen: set[Path] = set(home.named("trajectory.json"))

    def total(self, recorded: Usage, parts: list[dict[str, Any]], depth: int) -> Usage:
        steps = [step for part in parts for step in _objects(part.get("steps")) if not step.get("is_copied_context")]
        own = sum((_figures(step["metrics"]) for step in steps if "metrics" in step), Usage())
        # A continuation's totals go on from those of the part before it.
        final = _figures(parts[-1].get("final_metrics"), "total_") if parts else Usage()
        subagents = self._subagents(parts, steps) if depth else ()
        delegated = sum((self.total(Usage(), [subagent], depth - 1) for subagent in subagents), Usage())
        return Usage(*map(_whole, astuple(recorded), astuple(final), astuple(own), astuple(delegated)))

    def _subagents(self, parts: list[dict[str, Any]], steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        embedded = [subagent for part in parts for subagent in _objects(part.get("subagent_trajectories"))]
        yield from embedded
        embedded_ids = [subagent["trajectory_id"] for subagent in embedded if subagent.get("trajectory_id")]
        for reference in _references(steps):
            path = self._file(str(reference.get("trajectory_path")))
            if path and path not in self._seen and reference.get("trajectory_id") not in embedded_ids:
                self._seen.add(path)
                try:
                    yield atif.read(path)
                except Unreadable as error:
                    self._notes.skipped(error.path, error.cause)

    def _file(self, written: str) -> Path | None:
        """The path may be the one that the file had in the container, so its leading folders may not be here."""
        *folders, name = PurePosixPath(written).parts[-10:] or ("",)
        places = (reduce(truediv, folders[start:], self._home) for start in range(len(folders) + 1))
        return next(filter(None, (place.file(name) for place in places)), None)


def _whole(recorded: Any, final: Any, own: Any, delegated: Any) -> Any:
    """One figure. A total may or may not include the sub-agents' share, so that is added only where it is missing."""
    total = recorded or max(final or 0, own or 0)
    if not delegated:
        return total or next((figure for figure in (recorded, final, own) if figure is not None), None)
    if own:
        return max(total, own + delegated)
    return total if total >= delegated else total + delegated


def _references(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for step in steps:
        if isinstance(observation := step.get("observation"), dict):
            for result in _objects(observation.get("results")):
                yield from _objects(result.get("subagent_trajectory_ref"))


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _figures(metrics: Any, prefix: str = "") -> Usage:
    if not isinstance(metrics, dict):
        return Usage()
    values = (metrics.get(f"{prefix}{name}") for name in _METRICS)
    *tokens, cost = (value if isinstance(value, int | float) and 0 <= value < 1e12 else None for value in values)
    input_tokens, cached_tokens, output_tokens = (None if count is None else int(count) for count in tokens)
    return Usage(input_tokens, cached_tokens, output_tokens, cost)
