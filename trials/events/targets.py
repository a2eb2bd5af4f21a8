"""The receivers of events. They come from the settings, so that an event costs no query when there are none."""

import asyncio
import base64
import hashlib
import hmac
import inspect
import json
import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast
from urllib.parse import urlsplit

from django.conf import settings

from trials.core.errors import causes
from trials.models import Installation

_SECRET_PREFIX = "whsec_"
_Function = Callable[[dict[str, Any]], object]


class Undelivered(Exception):
    pass


@dataclass(frozen=True)
class Target:
    address: str
    timeout_sec: ClassVar[float]
    most_tries: ClassVar[int]

    @property
    def key(self) -> str:
        return hashlib.sha256(self.address.encode()).hexdigest()

    def deliver(self, body: str) -> None:
        raise NotImplementedError


class Webhook(Target):
    """Signed as https://www.standardwebhooks.com describes."""

    timeout_sec = 10
    most_tries = 32  # That is about a day of tries.

    def __str__(self) -> str:
        url = urlsplit(self.address)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}/… ({self.key[:6]})"

    @cached_property
    def _secret(self) -> str | bytes:
        secret: str = settings.WEBHOOK_SECRET or generated_secret()
        return secret if secret.startswith(_SECRET_PREFIX) else secret.encode()

    def deliver(self, body: str) -> None:
        import requests  # These imports are late, because most commands send nothing.
        import standardwebhooks

        event_id, now = json.loads(body)["id"], datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "evalsite",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(self._secret).sign(event_id, now, body),
        }
        try:
            with requests.post(
                self.address,
                body.encode(),
                headers=headers,
                timeout=self.timeout_sec,
                allow_redirects=False,
                stream=True,
            ) as answer:
                status = answer.status_code
        except (requests.RequestException, ValueError) as error:
            # The error's own message has the URL in it, and that may hold a secret.
            kind, reason = type(error).__name__, getattr(causes(error)[-1], "strerror", None)
            raise Undelivered(f"{kind}: {reason}" if reason else kind) from None
        if not 200 <= status < 300:
            raise Undelivered(f"It answered HTTP {status}.")


class Hook(Target):
    """`module:function` or `file.py:function`. It is not called again after it raised: it may have done half."""

    timeout_sec = 60
    most_tries = 1

    def __str__(self) -> str:
        return self.address

    @cached_property
    def _function(self) -> _Function:
        place, _, name = self.address.rpartition(":")
        if place.endswith(".py"):
            return cast("_Function", runpy.run_path(str(settings.HOME / Path(place).expanduser()))[name])
        return cast("_Function", pkgutil.resolve_name(self.address))

    def deliver(self, body: str) -> None:
        if inspect.iscoroutine(result := self._function(json.loads(body))):
            asyncio.run(result)


def configured() -> list[Target]:
    return list(dict.fromkeys([*map(Webhook, settings.WEBHOOK_URLS), *map(Hook, settings.HOOKS)]))


def generated_secret() -> str:
    """The signing key when the settings give none. It comes from the database, so that all machines agree."""
    key = hmac.digest(Installation.get().token.encode(), b"webhooks", "sha256")
    return _SECRET_PREFIX + base64.b64encode(key).decode()
