"""Runs commands in a container, over the engine's exec streams."""

import math
import shlex
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trials.core.outcomes import Reason
from trials.runner.control import POLL_SEC, Deadline, Fault, Stop, clock
from trials.runner.output import Excerpt, OnOutput
from trials.runner.sandbox import EXCERPT_BYTES, Command, ExecResult
from trials.runner.scripts import script, source

# With --posix, bash does not read the image's BASH_ENV. Only the shell of the task's own command should.
_SHELLS = {"bash": ["bash", "--posix"], "sh": ["sh"]}
_FRAME_HEADER = struct.Struct(">BxxxL")
_EXIT_STATUS_POLLS = 100
_SEND_TIMEOUT_SEC = 60
_KILLED = 137
# The engine holds about 1 MB of unread output. Beyond that the command has to wait, and its last lines can be lost.
_BACKLOG_BYTES, _BACKLOG_SEC = 512 << 10, 2


class ExecStream:
    """A shell's input and output. The SDK loses output that arrives with the HTTP headers, so callers speak first."""

    def __init__(
        self, api: Any, container: str, shell: str, arguments: list[str], command: Command, tty: bool = False
    ) -> None:
        # Standard error is left out because bash warns there when it starts, as about a locale that the image lacks.
        settings = {"stdin": True, "stderr": tty, "tty": tty, "user": command.user, "environment": dict(command.env)}
        self.id = api.exec_create(container, [*_SHELLS[shell], *arguments], workdir="/", **settings)["Id"]
        self._handle = api.exec_start(self.id, tty=tty, socket=True)
        self._socket = getattr(self._handle, "_sock", self._handle)
        self._socket.settimeout(POLL_SEC)
        self._is_closed = False
        # This yields an empty chunk whenever the stream has been quiet for a moment.
        self.chunks = self._received() if tty else _without_frames(self._received())

    def read(self) -> bytes:
        return next(filter(None, self.chunks), b"")

    def write(self, data: bytes) -> None:
        unsent, patience = memoryview(data), Deadline(_SEND_TIMEOUT_SEC)
        while unsent:
            try:
                unsent, patience = unsent[self._socket.send(bytes(unsent[: 1 << 16])) :], Deadline(_SEND_TIMEOUT_SEC)
            except OSError as error:
                if patience.passed or not isinstance(error, TimeoutError):
                    raise ConnectionError(f"the command does not read its input: {error}") from None

    def close(self) -> None:
        self._is_closed = True
        # The SDK's response owns the socket, and would hold it until the garbage collector runs.
        if (response := getattr(self._handle, "_response", None)) is not None:
            response.close()
        self._handle.close()

    def _received(self) -> Iterator[bytes]:
        while not self._is_closed:
            try:
                if not (data := self._socket.recv(1 << 18)):
                    return
            except TimeoutError:
                data = b""
            except OSError:
                return
            yield data


class Shell:
    """A shell that reads a command from its input. Starting one costs far more than most commands do."""

    def __init__(self, api: Any, container: str, program: str, command: Command, stop: Stop) -> None:
        self._api, self._program, self._stop = api, program, stop
        self._stream = ExecStream(api, container, program, ["-s"], command)
        self.is_reusable = False

    def run(self, command: Command, deadline: Deadline, on_output: OnOutput | None, prelude: str) -> ExecResult:
        """`prelude` runs before the command, and must print nothing. After a timeout, processes may be left to kill."""
        seconds, sent_at = max(deadline.left, 0.001), time.monotonic()
        # The pid is also the id of the session, by which all that the command starts can be found again.
        # The shell changes directory itself, so that an agent that deletes its working directory can still be graded.
        start = f'exec 2>&1\n{prelude}\necho "$$"\ncd {shlex.quote(command.workdir)} 2>/dev/null'
        with suppress(ConnectionError):  # The shell has ended or never started, and its output says why.
            self._stream.write(f"{{\n{start}\n{self._launch(command, seconds)}\n}}\n".encode(errors="replace"))
        result = self._follow(deadline, Excerpt(*EXCERPT_BYTES, on_output), command.reuse_shell_after)
        if result.exit_code == _KILLED and time.monotonic() - sent_at >= seconds:
            return ExecResult(None, result.output, result.session)
        return result

    def close(self) -> None:
        self._stream.close()

    def _launch(self, command: Command, seconds: float) -> str:
        if self._program != "bash":
            return f"exec sh -c {shlex.quote(command.line)} </dev/null"
        if command.reuse_shell_after:
            return f"(set +o posix\n{command.line}\n) </dev/null"
        if command.internal:
            return f"set +o posix\neval {shlex.quote(command.line)} </dev/null\nexit"
        limit = math.ceil(seconds * 1000) if math.isfinite(seconds) else ""
        return f"set +o posix\nkill_sessions() {{\n{source('kill.sh')}}}\n{script('run', command.line, limit)}"

    def _follow(self, deadline: Deadline, output: Excerpt, last_line: str) -> ExecResult:
        self.is_reusable = has_ended = False
        session, first_line, backlog = None, b"", _Backlog()
        for data in self._stream.chunks:
            self._stop.check()
            backlog.add(len(data))
            if session is None and data:
                first_line += data
                pid, newline, rest = first_line.partition(b"\n")
                session, data = (int(pid), rest) if newline and pid.isdigit() else (None, b"")
            if data:
                output.add(data)
                if last_line and f"\n{output.text()}".endswith(f"\n{last_line}\n"):
                    self.is_reusable = True
                    return ExecResult(0, output.text(), session)
            # A command whose session is not known yet could not be killed, so it gets a little longer.
            if deadline.passed and not has_ended and (session or first_line or deadline.overdue > 10):
                # It may have ended in time, with output that is still on its way.
                if self._api.exec_inspect(self._stream.id)["Running"]:
                    return ExecResult(None, output.text(), session)
                has_ended = True
        self.close()
        # If no pid came, the output is the engine's explanation of why the command could not start.
        return ExecResult(self._exit_code(), output.text() if session else first_line.decode(errors="replace"), session)

    def _exit_code(self) -> int:
        # The stream can close a moment before the engine knows the exit code.
        for _ in range(_EXIT_STATUS_POLLS):
            state = self._api.exec_inspect(self._stream.id)
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            self._stop.sleep(POLL_SEC / 2)
        raise ConnectionError("the command's output stream broke while it still ran")


class _Backlog:
    """Notices when so much output arrives right after a stall of the worker that the stall held the command up."""

    def __init__(self) -> None:
        self._stalled_sec, self._size = clock.stalled_sec, 0
        self._catching_up: Deadline | None = None

    def add(self, size: int) -> None:
        if (stalled_sec := clock.stalled_sec) > self._stalled_sec:
            self._stalled_sec, self._size, self._catching_up = stalled_sec, 0, Deadline(_BACKLOG_SEC)
        if self._catching_up and not self._catching_up.passed:
            self._size += size
        if self._size > _BACKLOG_BYTES:
            raise Fault(Reason.WORKER_LOST, "The worker stalled, and a command had to wait for its output to be read.")


def _without_frames(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Without a terminal, the engine puts a header with its length before each piece of output."""
    received = bytearray()
    for data in chunks:
        received += data
        payload = bytearray()
        while len(received) >= _FRAME_HEADER.size:
            end = _FRAME_HEADER.size + _FRAME_HEADER.unpack_from(received)[1]
            if len(received) < end:
                break
            payload += received[_FRAME_HEADER.size : end]
            del received[:end]
        yield bytes(payload)
