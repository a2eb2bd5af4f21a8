"""The keys that an export gives to attempts that ran here, so that importing the export adds nothing."""

from collections.abc import Iterable

from trials.models import Installation


def prefix() -> str:
    """A key is this prefix and the attempt's id."""
    return f"evalsite-{Installation.get().label}-"


def attempt_ids(keys: Iterable[str]) -> dict[int, str]:
    """Maps an attempt's id to its key, for those keys that this installation gave out."""
    exported = [key for key in keys if key.startswith("evalsite-")]
    ours = prefix() if exported else ""
    numbers = {key.removeprefix(ours): key for key in exported}
    return {int(number): key for number, key in numbers.items() if number.isdecimal() and len(number) < 19}
