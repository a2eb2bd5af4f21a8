"""The page that renames and merges entries, and undoes merges."""

from django import forms
from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect, render

from trials.core.errors import InputError
from trials.core.figures import counted
from trials.jobs.entries import merging
from trials.models import Entry, Lane
from trials.web.common.downloads import csv_download
from trials.web.importing.forms import MergeForm, RenameForm


class _UnmergeForm(forms.Form):
    unmerge = forms.ModelChoiceField(Entry.objects.all())


def entry_list(request: HttpRequest) -> HttpResponseBase:
    if request.method == "POST":
        try:
            if "rename" in request.POST:
                messages.success(request, _rename(request))
            elif "unmerge" in request.POST:
                messages.success(request, _unmerge(request))
            elif "confirmed" in request.POST:
                merged, into = _chosen(request)
                messages.success(request, f"Moved {counted(merging.merge(merged, into), 'trial')} to {into}.")
            else:
                return _ask_before_merging(request)
        except InputError as error:
            messages.error(request, str(error))
        return redirect("entries")
    trials = merging.trial_counts()
    jobs = dict(Lane.objects.values_list("entry").annotate(Count("pk")))
    rows = [(entry, jobs.get(entry.pk, 0), trials.get(entry.pk, 0)) for entry in merging.listed()]
    if "export" in request.GET:
        cells = ([entry.pk, str(entry), entry.agent, entry.model, *counts] for entry, *counts in rows)
        return csv_download(request, "entries.csv", ["id", "entry", "agent", "model", "jobs", "trials"], cells)
    return render(request, "importing/entries.html", {"rows": rows})


def _rename(request: HttpRequest) -> str:
    form = RenameForm(request.POST)
    if not form.is_valid():
        raise InputError("That entry is gone, or the name cannot be stored.")
    entry = form.cleaned_data["rename"]
    merging.rename(entry, form.cleaned_data["label"])
    return f"The entry is now called {entry}."


def _unmerge(request: HttpRequest) -> str:
    form = _UnmergeForm(request.POST)
    if not form.is_valid():
        raise InputError("That entry is gone.")
    entry = form.cleaned_data["unmerge"]
    return f"Moved {counted(merging.unmerge(entry), 'trial')} back to {entry}."


def _ask_before_merging(request: HttpRequest) -> HttpResponseBase:
    (merged, into), trials = _chosen(request), merging.trial_counts()
    rows = [(entry, trials.get(entry.pk, 0)) for entry in [into, *merged]]
    return render(request, "importing/merge.html", {"into": into, "rows": rows})


def _chosen(request: HttpRequest) -> tuple[list[Entry], Entry]:
    form = MergeForm(request.POST)
    if not form.is_valid():
        raise InputError("Tick the entries to merge, and choose the one that they become.")
    into = form.cleaned_data["into"]
    return merging.mergeable(form.cleaned_data["entries"], into), into
