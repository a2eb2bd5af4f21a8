"""When two spellings are one label."""

import unicodedata


def folded(label: str) -> str:
    """The same for spellings that differ in case, width, spacing or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).lower().split()).removesuffix(".") or label
