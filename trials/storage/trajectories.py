"""Puts an attempt's ATIF document back together."""

from typing import Any

from trials.models import Attempt


def document(attempt: Attempt) -> dict[str, Any]:
    return {**attempt.trajectory, "steps": list(attempt.steps.values_list("data", flat=True))}
