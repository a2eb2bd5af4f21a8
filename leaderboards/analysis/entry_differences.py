"""What sets entries apart, besides their agents and models."""

from collections import defaultdict
from collections.abc import Sequence

from django.utils.text import Truncator

from trials.models import Entry

_VALUE_CHARS = 40


def differing(entries: Sequence[Entry]) -> dict[str, list[str | None]]:
    """Each setting on which the entries disagree, with every entry's value."""
    settings = [entry.settings for entry in entries]
    values = {name: [own.get(name) for own in settings] for name in sorted(set().union(*settings))}
    return {name: given for name, given in values.items() if len(set(given)) > 1}


def distinctions(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Lists each entry's limits and how it differs from others of its agent and model, unless its name says so."""
    versions: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        versions[entry.agent, entry.model].append(entry)
    found = {}
    for group in versions.values():
        apart = differing(group).keys()
        for entry in group:
            shown = apart | entry.overrides.keys()
            pairs = [f"{name}={shortened(value)}" for name, value in entry.settings.items() if name in shown]
            found[entry] = ", ".join(pair for pair in pairs if pair.removeprefix("variable ") not in str(entry))
    return found


def shortened(value: str | None) -> str:
    return "not set" if value is None else Truncator(" ".join(value.split())).chars(_VALUE_CHARS)
