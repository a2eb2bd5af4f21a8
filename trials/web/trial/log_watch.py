"""One poller for each watched log, shared by all its viewers in this process."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from django.db import Error, connections

from trials.core.outcomes import Outcome
from trials.models import Attempt
from trials.storage import logs

POLL_SEC = 0.03
RECENT_BYTES = 512 << 10
_RETRY_SEC = 1.0
_POLLS_PER_FULL_LOOK = 8

Result = TypeVar("Result")

logger = logging.getLogger(__name__)
# However many people watch, logs take one thread and one database connection.
_reader = ThreadPoolExecutor(1, "log-reader")
_watches: dict[int, "Watch"] = {}


class Watch:
    def __init__(self, attempt_id: int) -> None:
        self.attempt_id = attempt_id
        self.size = 0
        self.finished = False
        self.viewers = 0
        self._recent = b""  # the bytes that end at `size`
        self._quick_looks_left = 0
        self._changed = asyncio.Condition()
        self.poller = asyncio.create_task(self._poll())

    async def wait_beyond(self, offset: int) -> bool:
        """Wait for bytes after `offset`. False if there will never be any."""
        async with self._changed:
            await self._changed.wait_for(lambda: self.size > offset or self.finished)
        return self.size > offset

    async def read(self, offset: int, limit: int) -> bytes:
        start = offset - (self.size - len(self._recent))
        if start >= 0:
            return self._recent[start : start + limit]
        return await _query(lambda: logs.read(self.attempt_id, offset, limit))

    async def _poll(self) -> None:
        while not self.finished:
            try:
                running, start, data = await _query(self._look)
            except Attempt.DoesNotExist:
                running, start, data = False, self.size, b""
            except (Error, OSError) as error:
                logger.warning("Cannot read the log of attempt %s: %s", self.attempt_id, error)
                await asyncio.sleep(_RETRY_SEC)
                continue
            if data:
                self._recent = (self._recent + data if start == self.size else data)[-RECENT_BYTES:]
                self.size = start + len(data)
            self.finished = not running and not data
            if data or self.finished:
                async with self._changed:
                    self._changed.notify_all()
            if running:
                await asyncio.sleep(POLL_SEC)

    def _look(self) -> tuple[bool, int, bytes]:
        """Most looks are one small query. A full one also sees the end of the attempt, and skips ahead in a flood."""
        if self._quick_looks_left:
            data = logs.rows_from(self.attempt_id, self.size, RECENT_BYTES)
            self._quick_looks_left = self._quick_looks_left - 1 if len(data) < RECENT_BYTES else 0
            return True, self.size, data
        # In this order: only a read made after the attempt ended can show that nothing more will come.
        running = Attempt.objects.values_list("outcome", flat=True).get(pk=self.attempt_id) == Outcome.RUNNING
        size = logs.size(self.attempt_id)
        start = max(self.size, size - RECENT_BYTES)
        data = logs.read(self.attempt_id, start, RECENT_BYTES) if size > start else b""
        self._quick_looks_left = _POLLS_PER_FULL_LOOK - 1 if running and len(data) < RECENT_BYTES else 0
        return running, start, data


@asynccontextmanager
async def watching(attempt_id: int) -> AsyncIterator[Watch]:
    if attempt_id not in _watches:
        _watches[attempt_id] = Watch(attempt_id)
    watch = _watches[attempt_id]
    watch.viewers += 1
    try:
        yield watch
    finally:
        watch.viewers -= 1
        if not watch.viewers:
            _watches.pop(attempt_id).poller.cancel()
        if not _watches:
            _reader.submit(connections.close_all)


async def _query(function: Callable[[], Result]) -> Result:
    def run() -> Result:
        try:
            return function()
        except Error:
            connections.close_all()  # so that the next query connects afresh
            raise

    return await asyncio.get_running_loop().run_in_executor(_reader, run)
