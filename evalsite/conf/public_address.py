"""Reads the address that people open when the site is behind a proxy."""

import re
from urllib.parse import urlsplit

_ORIGIN = re.compile(r"https?://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?")


def origin(url: str) -> str:
    """EVALSITE_URL as a browser writes it in the `Origin` header."""
    text = url.strip().lower().rstrip("/")
    if text and not _ORIGIN.fullmatch(text):
        raise ValueError("it is not a scheme, a host and a port")
    return text.removesuffix(":443" if text.startswith("https:") else ":80")


def host_names(origin: str) -> list[str]:
    return [re.sub(r":\d+$", "", urlsplit(origin).netloc)] if origin else []
