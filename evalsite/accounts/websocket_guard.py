"""Lets a websocket through only from our own pages, and only while its user has a role that its route allows."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import sync_to_async
from channels.middleware import BaseMiddleware
from channels.routing import URLRouter
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.db import Error, connection
from django.http.request import split_domain_port, validate_host
from django.urls import URLPattern

from evalsite.accounts import guard, sessions
from evalsite.accounts.rules import rule_for
from evalsite.conf.roles import Role, role_of

LOGIN_ENDED = 4401  # Websocket close codes from 4000 up are an application's own.


class WebsocketGuard(BaseMiddleware):
    def __init__(self, routes: list[URLPattern]) -> None:
        super().__init__(URLRouter(routes))
        self.routes = routes

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        route = next((route for route in self.routes if route.resolve(scope["path"].removeprefix("/"))), None)
        needed = rule_for(route.name if route else None).read
        allowed = (
            route is not None
            and scope["user"].is_authenticated
            and role_of(scope["user"]) >= needed
            and _from_our_own_page(dict(scope["headers"]))
        )
        if not allowed:
            await WebsocketDenier()(scope, receive, send)
            return
        closer = asyncio.create_task(_close_when_not_admitted(scope["session"].session_key, needed, send))

        async def send_while_open(message: dict[str, Any]) -> None:
            if not closer.done():
                await send(message)

        try:
            await self.inner(scope, receive, send_while_open)
        finally:
            closer.cancel()


async def _close_when_not_admitted(session_key: str, needed: Role, send: Any) -> None:
    """It asks the database, because the user may be disabled by a command or through another web process."""
    admitted = True
    while admitted:
        await asyncio.sleep(guard.RECHECK_SEC)
        admitted = await sync_to_async(_is_admitted)(session_key, needed)
    await send({"type": "websocket.close", "code": LOGIN_ENDED})


def _is_admitted(session_key: str, needed: Role) -> bool:
    try:
        return role_of(sessions.current_user(session_key)) >= needed
    except Error:
        connection.close()  # The next query then connects afresh.
        return True  # While the database is away, there is nothing new to stream either.


def _from_our_own_page(headers: dict[bytes, bytes]) -> bool:
    # Channels' own validator ignores the port, and browsers send our cookie from a page on any port of this host.
    host, origin = (headers.get(name, b"").decode("latin-1").lower() for name in (b"host", b"origin"))
    domain, _ = split_domain_port(host)
    if not domain or not validate_host(domain, settings.ALLOWED_HOSTS):
        return False
    try:
        return origin in settings.CSRF_TRUSTED_ORIGINS or urlsplit(origin).netloc == host
    except ValueError:
        return False
