"""Polls each log that someone is watching. All viewers of a log in this process share one poller."""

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
_POLLS_PER_FULL_READ = 8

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
        self._recent = b""  # These are the last bytes of the log, up to `size`.
        self._quick_reads_left = 0
        self._changed = asyncio.Condition()
        self.poller = asyncio.create_task(self._poll())

    async def wait_beyond(self, offset: int) -> bool:
        """Waits for bytes after `offset`, and returns False if the log ends without any."""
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
                running, start, data = await _query(self._read_more)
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

    def _read_more(self) -> tuple[bool, int, bytes]:
        """Most polls make one small query. A full read also notices the attempt's end, and skips a flood of output."""
        if self._quick_reads_left:
            data = logs.rows_from(self.attempt_id, self.size, RECENT_BYTES)
            self._quick_reads_left = self._quick_reads_left - 1 if len(data) < RECENT_BYTES else 0
            return True, self.size, data
        # The outcome is read first, because only a read made after the attempt ended proves that the log is complete.
        running = Attempt.objects.values_list("outcome", flat=True).get(pk=self.attempt_id) == Outcome.RUNNING
        size = logs.size(self.attempt_id)
        start = max(self.size, size - RECENT_BYTES)
        data = logs.read(self.attempt_id, start, RECENT_BYTES) if size > start else b""
        self._quick_reads_left = _POLLS_PER_FULL_READ - 1 if running and len(data) < RECENT_BYTES else 0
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
            connections.close_all()  # The next query then opens a new connection.
            raise

    return await asyncio.get_running_loop().run_in_executor(_reader, run)
