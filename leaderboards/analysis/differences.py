"""What sets entries apart, besides their agents and models."""

from collections import defaultdict
from collections.abc import Sequence

from django.utils.text import Truncator

from trials.models import Entry

NOT_SET = "not set"
_VALUE_CHARS = 40


def differing(entries: Sequence[Entry]) -> dict[str, list[str | None]]:
    """Each setting on which the entries disagree, with every entry's value."""
    settings = [entry.settings for entry in entries]
    values = {name: [own.get(name) for own in settings] for name in sorted(set().union(*settings))}
    return {name: given for name, given in values.items() if len(set(given)) > 1}


def distinctions(entries: Sequence[Entry]) -> dict[int, str]:
    """By id, an entry's own limits and what differs from others of its agent and model, unless its name says so."""
    versions: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        versions[entry.agent, entry.model].append(entry)
    found = {}
    for group in versions.values():
        apart = differing(group).keys()
        for entry in group:
            telling = {name: value for name, value in entry.settings.items() if name in apart | entry.overrides.keys()}
            pairs = [f"{name}={shortened(value)}" for name, value in telling.items()]
            found[entry.pk] = ", ".join(pair for pair in pairs if pair.removeprefix("variable ") not in str(entry))
    return found


def limits(entry: Entry) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(entry.overrides.items()))


def shortened(value: str | None) -> str:
    return NOT_SET if value is None else Truncator(" ".join(value.split())).chars(_VALUE_CHARS)
