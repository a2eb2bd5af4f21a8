"""The content security policy: nothing but this server's own files, and no inline script."""

import hashlib
import re
from base64 import b64encode
from pathlib import Path

_MAP_STYLES = re.compile(rb"\.textContent=`(\.maplibregl[^`]*)`")
_BUNDLE_HEAD_BYTES = 1 << 20


def directives(plotly_bundle: Path) -> dict[str, list[str]]:
    return {
        "default-src": ["'none'"],
        "script-src": ["'self'"],
        "style-src": ["'self'", *map(_hash, _plotly_styles(plotly_bundle))],
        "img-src": ["'self'", "data:", "blob:"],
        "connect-src": ["'self'"],
        "form-action": ["'self'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }


def _plotly_styles(bundle: Path) -> list[bytes]:
    """Plotly adds an empty style element that it fills by script, and one for maps that changes with its version."""
    with bundle.open("rb") as file:
        return [b"", *_MAP_STYLES.findall(file.read(_BUNDLE_HEAD_BYTES))]


def _hash(style: bytes) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(style).digest()).decode()}'"
