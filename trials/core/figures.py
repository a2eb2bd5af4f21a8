"""Figures as people read them. An unknown figure is a dash, never 0."""

from datetime import datetime

from django.utils import timezone
from django.utils.html import format_html

from trials.models import Job

UNKNOWN = "—"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {whole_seconds} s" if minutes else f"{whole_seconds} s"


def money(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def job_cost(job: Job) -> str:
    return f"≥ {money(job.cost_usd)}" if job.cost_is_lower_bound else money(job.cost_usd)


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def reward(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    # Rounding must not show a reward that failed as the 1 that passes.
    return repr(value) if f"{value:.4g}" == "1" and value < 1 else f"{value:.4g}"


def ago(moment: datetime | None) -> str:
    if moment is None:
        return UNKNOWN
    minutes = int((timezone.now() - moment).total_seconds() / 60)
    if not 0 <= minutes < 48 * 60:
        words = f"{moment.day} {moment:%b %Y}"
    elif minutes >= 60:
        words = f"{minutes // 60} h ago"
    else:
        words = f"{minutes} min ago" if minutes else "just now"
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(timespec="seconds"), words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
