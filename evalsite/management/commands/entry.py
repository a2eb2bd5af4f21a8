from argparse import ArgumentParser
from typing import Any

from evalsite.management.base import EvalsiteCommand
from trials.core.errors import InputError
from trials.core.figures import counted
from trials.jobs.entries import merging
from trials.models import Entry


class Command(EvalsiteCommand):
    help = "List, rename or merge entries, which are the rows of leaderboards."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list the entries with their ids and settings")
        rename = actions.add_parser("rename", help="give an entry a name")
        rename.add_argument("ids", metavar="ID", nargs=1)
        rename.add_argument("label", metavar="NAME", help="an empty one gives it its own name back")
        merge = actions.add_parser("merge", help="count the trials of entries as another's")
        merge.add_argument("ids", metavar="ID", nargs="+")
        merge.add_argument("--into", metavar="ID", required=True, help="the entry that keeps its row")
        actions.add_parser("unmerge", help="undo the merge of an entry").add_argument("ids", metavar="ID", nargs=1)

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        chosen = [_find(text) for text in options.get("ids", [])]
        if action == "list":
            self._list()
        elif action == "rename":
            merging.rename(chosen[0], options["label"])
            self.say(f"The entry is now called {chosen[0]}.")
        elif action == "merge":
            merged = merging.mergeable(chosen, into := _find(options["into"]))
            moved = counted(merging.merge(merged, into), "trial")
            self.say(f"Moved {moved} of {'; '.join(map(str, merged))} to {into}.")
            self.say(f"To undo: {'; '.join(f'evalsite entry unmerge {entry.pk}' for entry in merged)}")
        else:
            self.say(f"Moved {counted(merging.unmerge(chosen[0]), 'trial')} back to {chosen[0]}.")

    def _list(self) -> None:
        trials = merging.trial_counts()
        for entry in merging.listed():
            settings = "; ".join(f"{name}: {' '.join(text.split())}" for name, text in entry.settings.items())
            self.say(str(entry.pk), str(entry), counted(trials.get(entry.pk, 0), "trial"), settings)
            for alias in entry.aliases.all():
                self.say(str(alias.pk), str(alias), f"merged into {entry.pk}")


def _find(text: str) -> Entry:
    if text.isdecimal() and len(text) < 19 and (entry := Entry.objects.filter(pk=int(text)).first()):
        return entry
    raise InputError(f"There is no entry with the id {text!r}. `evalsite entry list` shows them all.")
