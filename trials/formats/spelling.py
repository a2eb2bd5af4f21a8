"""Decides when two spellings mean the same label."""

import unicodedata


def folded(label: str) -> str:
    """A key that is the same for spellings that differ in case, width, spacing or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).lower().split()).removesuffix(".") or label
