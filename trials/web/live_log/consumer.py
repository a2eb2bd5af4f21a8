"""Streams an attempt's log over a websocket: `/ws/attempts/ID/log/?offset=N`.

Each binary message is a byte offset (8 bytes, big-endian) and the log's bytes from there. An offset beyond the
expected one means that the viewer was far behind and has jumped to the tail; it can fetch the gap over HTTP.
The viewer sends the offset it has reached, as text, at least once in every `WINDOW_BYTES`. When the log is complete
the server sends the text `end` and closes.
"""

import asyncio
import logging
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.http import QueryDict
from django.urls import re_path

from trials.web.common.forms import whole_number
from trials.web.live_log.watching import Watch, watching

# Daphne buffers without limit what a viewer does not read, so we send only this much beyond what it has confirmed.
WINDOW_BYTES = 512 << 10
MESSAGE_BYTES = 128 << 10
FAR_BEHIND_BYTES = 2 << 20
TAIL_BYTES = 256 << 10
_TRY_AGAIN = 4000

logger = logging.getLogger(__name__)


class LogConsumer(AsyncWebsocketConsumer):
    sender: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        offset = whole_number(QueryDict(self.scope["query_string"]).get("offset", "0"))
        if offset is None:
            await self.close()
            return
        # `offset` is how far we have sent, and `reached` is how far the viewer has confirmed.
        self.offset = self.reached = offset
        self.confirmed = asyncio.Event()
        await self.accept()
        self.sender = asyncio.create_task(self._stream(int(self.scope["url_route"]["kwargs"]["pk"])))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if (reached := whole_number(text_data)) is not None:
            self.reached = max(self.reached, min(reached, self.offset))
            self.confirmed.set()

    async def disconnect(self, code: Any) -> None:
        if self.sender:
            self.sender.cancel()

    async def _stream(self, attempt_id: int) -> None:
        try:
            async with watching(attempt_id) as watch:
                while await watch.wait_beyond(self.offset):
                    await self._wait_for_room()
                    await self._send_next(watch)
        except Exception:
            logger.exception("Cannot stream the log of attempt %s", attempt_id)
            await self.close(_TRY_AGAIN)
        else:
            await self.send("end", close=True)

    async def _wait_for_room(self) -> None:
        while self.offset - self.reached >= WINDOW_BYTES:
            self.confirmed.clear()
            await self.confirmed.wait()

    async def _send_next(self, watch: Watch) -> None:
        if watch.size - self.offset > FAR_BEHIND_BYTES:
            skipped = watch.size - TAIL_BYTES - self.offset
            self.offset, self.reached = self.offset + skipped, self.reached + skipped
        start = self.offset
        data = await watch.read(start, MESSAGE_BYTES)
        if not data:
            raise EOFError(f"The log has nothing at {start}, though it is {watch.size} bytes long.")
        self.offset += len(data)
        await self.send(bytes_data=start.to_bytes(8) + data)


websocket_urlpatterns = [
    re_path(r"^ws/attempts/(?P<pk>[0-9]{1,18})/log/$", LogConsumer.as_asgi(), name="attempt-log-socket")
]
