"""Renames and merges entries, and undoes merges."""

from collections.abc import Iterable

from django.db.models import Count, Q

from trials.core.errors import InputError
from trials.core.names import checked_name
from trials.core.outcomes import UNFINISHED
from trials.events import activity
from trials.jobs.entries import regrouping
from trials.models import Entry, Lane, Trial
from trials.storage import mutex


def listed() -> list[Entry]:
    """The entries that have a row, by name."""
    return sorted(Entry.objects.filter(pk__in=Lane.objects.values("entry")).prefetch_related("aliases"), key=str)


def trial_counts() -> dict[int, int]:
    return dict(Trial.objects.order_by().values_list("entry").annotate(Count("pk")))


def rename(entry: Entry, label: str) -> None:
    """An empty label gives the entry its own name back."""
    label = checked_name(label, "An entry") if label.strip() else ""
    if label and any(str(other) == label for other in Entry.objects.filter(merged_into=None).exclude(pk=entry.pk)):
        raise InputError(f"Another entry is called {label}. To count them as one, merge them.")
    activity.record("renamed", f"entry {entry}", label or "back to its own name")
    entry.label = label
    entry.save(update_fields=["label"])


def mergeable(entries: Iterable[Entry], into: Entry) -> list[Entry]:
    """The entries that a merge would move, or an error that says why it cannot be made."""
    ids = {entry.pk for entry in entries} - {into.pk}
    if not ids:
        raise InputError("Choose at least one other entry to merge.")
    if gone := Entry.objects.filter(pk__in=[*ids, into.pk]).exclude(merged_into=None).first():
        raise InputError(f"{gone} has been merged into {gone.merged_into} already.")
    if running := Trial.objects.filter(entry__in=ids, outcome__in=UNFINISHED).first():
        raise InputError(f"{running.entry} has trials to run in {running.job}. Wait for that job, or cancel it.")
    return list(Entry.objects.filter(pk__in=ids).order_by("pk"))


def merge(entries: Iterable[Entry], into: Entry) -> int:
    """Count the entries' trials as those of `into`, also in later launches and imports. Returns how many moved."""
    with mutex.changing_state():
        merged = mergeable(entries, into)
        with_aliases = list(Entry.objects.filter(Q(pk__in=[entry.pk for entry in merged]) | Q(merged_into__in=merged)))
        moved = sum(_count_under(entry, into) for entry in with_aliases)
        activity.record("merged", f"into the entry {into}", "; ".join(map(str, merged)))
    return moved


def unmerge(entry: Entry) -> int:
    """Give a merged entry its row and its trials back. Returns how many moved."""
    with mutex.changing_state():
        entry.refresh_from_db()
        if not (former := entry.merged_into):
            raise InputError(f"{entry} is not merged into another entry.")
        moved = _count_under(entry, entry)
        activity.record("unmerged", f"entry {entry}", f"from {former}")
    return moved


def _count_under(entry: Entry, counted: Entry) -> int:
    if entry.merged_into_id:
        jobs = Trial.objects.filter(entry=entry.merged_into_id, merged_from=entry).values_list("job", flat=True)
    else:
        jobs = Trial.objects.filter(entry=entry, merged_from=None).values_list("job", flat=True)
    moved = sum(regrouping.move(job_id, entry, entry, counted) for job_id in list(jobs.order_by().distinct()))
    entry.merged_into = None if counted == entry else counted
    entry.save(update_fields=["merged_into"])
    return moved
