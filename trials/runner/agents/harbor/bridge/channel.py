"""The bridge's side of its connection to the worker: JSON objects, one a line, on stdin and stdout."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from itertools import count
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, on_call: Callable[[Message], None], on_hang_up: Callable[[], None]) -> None:
        # The channel keeps stdin and stdout for itself. An agent reads nothing, and what it prints goes to stderr.
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._loop, self._on_call, self._on_hang_up = asyncio.get_running_loop(), on_call, on_hang_up
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._ids = count()
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, **message: Any) -> None:
        self._out.write(json.dumps(message).encode() + b"\n")
        self._out.flush()

    async def ask(self, do: str, **request: Any) -> Any:
        number = next(self._ids)
        answered = self._waiting[number] = asyncio.get_running_loop().create_future()
        self.tell(id=number, do=do, **request)
        answer = await answered
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]

    def _listen(self) -> None:
        try:
            for message in map(json.loads, self._in):
                if "call" in message:
                    self._loop.call_soon_threadsafe(self._on_call, message)
                else:
                    answered = self._waiting.pop(message["id"])
                    if not answered.get_loop().is_closed():
                        answered.get_loop().call_soon_threadsafe(_settle, answered, message)
        finally:
            self._on_hang_up()


def _settle(answered: asyncio.Future[Message], answer: Message) -> None:
    if not answered.cancelled():
        answered.set_result(answer)
