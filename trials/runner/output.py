"""Keeps the start and the end of long output, in constant memory."""

from collections.abc import Callable

OnOutput = Callable[[bytes], None]


class Excerpt:
    def __init__(self, head_bytes: int, tail_bytes: int, forward_to: OnOutput | None = None) -> None:
        """`forward_to` is given all the output as it arrives, including the part that the excerpt drops."""
        self._head_bytes, self._tail_bytes, self._forward_to = head_bytes, tail_bytes, forward_to
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = self._head_bytes - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_bytes) > 0:
            del self._tail[:excess]
            self._dropped += excess
        if self._forward_to:
            self._forward_to(data)

    def data(self) -> bytes:
        mark = f"\n[... {self._dropped:,} bytes were cut here ...]\n".encode() if self._dropped else b""
        return bytes(self._head + mark + self._tail)

    def text(self) -> str:
        return self.data().decode(errors="replace")
