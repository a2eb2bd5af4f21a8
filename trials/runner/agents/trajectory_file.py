"""Reads the steps and the usage out of an ATIF document that an agent wrote."""

import json
from collections.abc import Mapping
from typing import Any

import atif
from pydantic import ValidationError

from trials.core.records import Usage

MAX_BYTES = 64 << 20
_MAX_COUNT = 1 << 40


def read(data: bytes) -> tuple[list[dict[str, Any]], Usage]:
    """Raises ValueError if it is not ATIF."""
    try:
        trajectory = atif.Trajectory.model_validate(json.loads(data, parse_constant=str))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"it is not ATIF ({'.'.join(map(str, first['loc']))}: {first['msg']}).") from None
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    document = trajectory.model_dump(mode="json", exclude_none=True)
    totals = usage_in(document.get("final_metrics", {}), "total_")
    of_steps = sum((usage_in(step.get("metrics", {})) for step in document["steps"]), Usage())
    return document["steps"], of_steps if totals == Usage() else totals


def usage_in(metrics: Mapping[str, Any], prefix: str = "") -> Usage:
    """A figure that cannot be true is unknown."""
    figures = (
        metrics.get(prefix + name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd")
    )
    return Usage(*(n if isinstance(n, int | float) and 0 <= n < _MAX_COUNT else None for n in figures))  # type: ignore[arg-type]


def cache_writes_in(steps: list[dict[str, Any]]) -> int:
    """ATIF has no field for them, so agents put Anthropic's count among a step's extras."""
    counts = (step.get("metrics", {}).get("extra", {}).get("cache_creation_input_tokens") for step in steps)
    return sum(count for count in counts if isinstance(count, int) and 0 < count < _MAX_COUNT)
