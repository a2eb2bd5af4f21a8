"""Where an attempt's time and tokens went."""

from dataclasses import dataclass
from datetime import datetime

from trials.core.outcomes import Phase
from trials.models import Attempt


@dataclass(frozen=True)
class Span:
    """One part of a bar."""

    title: str
    kind: str
    size: float
    log_offset: int = 0


def phase_title(phase: str) -> str:
    return "Agent set-up" if phase == Phase.AGENT_SETUP else phase.capitalize()


def phases(attempt: Attempt, end: datetime | None) -> list[Span]:
    spans = []
    for phase in attempt.phases:
        started = datetime.fromisoformat(phase["started_at"])
        finished = datetime.fromisoformat(phase["finished_at"]) if phase["finished_at"] else end or started
        title = phase_title(phase["phase"]) + (f" ({phase['step']})" if phase["step"] else "")
        spans.append(Span(title, phase["phase"], max(0, (finished - started).total_seconds()), phase["log_offset"]))
    return spans


def tokens(attempt: Attempt) -> list[Span]:
    cached = attempt.cached_tokens or 0
    spans = [
        Span("Cached input", "cached", cached),
        Span("Fresh input" if cached else "Input", "input", (attempt.input_tokens or 0) - cached),
        Span("Output", "output", attempt.output_tokens or 0),
    ]
    return [span for span in spans if span.size > 0]
