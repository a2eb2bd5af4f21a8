"""Takes a request's scheme and client address from the proxies in EVALSITE_PROXIES, and from no one else."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from channels.middleware import BaseMiddleware
from django.conf import settings


class ProxyHeaders(BaseMiddleware):
    """Daphne's own option believes the first address in the header, which the client may have written."""

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        await self.inner(scope | forwarded(scope), receive, send)


def forwarded(scope: dict[str, Any]) -> dict[str, Any]:
    client = (scope.get("client") or [""])[0]
    if not _is_proxy(client):
        return {}
    # Each proxy appends the address that it saw, so the last that is not a proxy's is the client's.
    for hop in reversed(_listed(scope, b"x-forwarded-for")):
        if not _is_proxy(client) or not _address(hop):
            break
        client = hop
    secure = {"scheme": "https" if scope["type"] == "http" else "wss"}
    return {"client": [client, 0]} | (secure if _listed(scope, b"x-forwarded-proto")[-1] == "https" else {})


def _listed(scope: dict[str, Any], header: bytes) -> list[str]:
    joined = b",".join(value for name, value in scope["headers"] if name == header)
    return [item.strip() for item in joined.decode("latin-1").lower().split(",")]


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_proxy(text: str) -> bool:
    address = _address(text)
    return address is not None and any(address in network for network in settings.PROXIES)
