"""The small pieces of HTML that tables share. Without an address, as in a report, a figure is plain text."""

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from leaderboards.analysis import wording
from leaderboards.analysis.standings import Row
from leaderboards.reports.html.links import Links
from trials.core import figures
from trials.models import Trial


def link(text: object, address: str, style: str = "figure") -> SafeString:
    if not address or text == figures.UNKNOWN:
        return format_html('<span class="{}">{}</span>', style, text)
    return format_html('<a class="{}" href="{}">{}</a>', style, address, text)


def errors(number: int, address: str) -> SafeString:
    return link(f"{number:,}", address, "outcome error") if number else link(0, "", "muted")


def entry_name(row: Row, links: Links | None) -> SafeString:
    """With its marks. One that counts trials leads to them."""

    def trials(**filters: object) -> str:
        return links.trials(row.entry.pk, **filters) if links else ""

    marks = [link(words, trials(**{name: 1}), "badge") for name, words in wording.set_aside(row).items()]
    if partial := wording.partial_mark(row):
        marks.insert(0, link(partial, "", "badge"))
    if row.distinction:
        marks.append(link(row.distinction, "", "distinction"))
    name = link(row.entry, trials(), "figure entry-name")
    return format_html("{}{}", name, format_html_join("", " {}", zip(marks)))


def range_bar(low: float, value: float, high: float) -> SafeString:
    """A point within an interval, on a scale from 0 to 1."""
    return format_html(
        '<svg class="range" aria-hidden="true"><rect class="track" y="6" width="100%" height="2"/>'
        '<rect x="{}" y="4" width="{}" height="6" rx="3"/><circle cx="{}" cy="7" r="4"/></svg>',
        *(f"{share:.1%}" for share in (low, high - low, value)),
    )


def interval(row: Row) -> SafeString:
    if row.ci_low is None or row.value is None or row.ci_high is None:
        return link(figures.UNKNOWN, "", "muted")
    bar = range_bar(row.ci_low, row.value, row.ci_high)
    return format_html('<span class="interval">{}<span>{}</span></span>', bar, wording.interval(row))


def square(trial: Trial, address: str, current: bool = False) -> SafeString:
    title = ": ".join([trial.outcome.capitalize(), *([trial.rule.title] if trial.reason else [])])
    style = f"cell {trial.outcome}{' suspect' * bool(trial.suspect)}{' current' * current}"
    return format_html('<a class="{0}" href="{1}" title="{2}" aria-label="{2}"></a>', style, address, title)
