"""Runs one command in a container, and streams its output."""

import math
import shlex
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from trials.core.outcomes import Reason
from trials.runner.control import POLL_SEC, Deadline, Fault, Stop, clock
from trials.runner.output import Excerpt
from trials.runner.sandbox import Command, ExecResult
from trials.runner.scripts import script, source

# The shell reads its work from its input, so it prints nothing until we have the socket: the SDK loses what arrives
# together with the HTTP headers. With --posix it reads no BASH_ENV, which the command's own shell does.
_SHELLS = {"bash": ["bash", "--posix", "-s"], "sh": ["sh", "-s"]}
_FRAME_HEADER = struct.Struct(">BxxxL")
_EXCERPT_HEAD_BYTES, _EXCERPT_TAIL_BYTES = 16_000, 48_000
_EXIT_STATUS_POLLS = 100
_SEND_TIMEOUT_SEC = 60
_KILLED = 137
# The engine holds about 1 MB of unread output. Beyond that the command has to wait, and its last lines can be lost.
_BACKLOG_BYTES, _BACKLOG_SEC = 512 << 10, 2


class Exec:
    """A shell that the engine starts for a command. Starting one costs far more than most commands do."""

    def __init__(self, api: Any, container: str, command: Command, shell: str) -> None:
        made = api.exec_create(
            container, _SHELLS[shell], stdin=True, user=command.user, environment=dict(command.env), workdir="/"
        )
        self.is_waiting = False  # for a further command
        self._api, self._id, self._shell = api, made["Id"], shell
        self._stream = api.exec_start(self._id, socket=True)
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._frames = _frames(self._socket)

    def run(
        self, command: Command, stop: Stop, deadline: Deadline, on_output: Callable[[bytes], None], first: str = ""
    ) -> ExecResult:
        """`first` is a silent line for the shell. A command that timed out may have left processes to kill."""
        seconds, sent_at = max(deadline.left, 0.001), time.monotonic()
        # The pid is also the session's id, by which all that the command starts can be found again.
        # `cd` is done here, so that an agent that deletes its working directory can still be graded.
        start = f'exec 2>&1\n{first}\necho "$$"\ncd {shlex.quote(command.workdir)} 2>/dev/null'
        self._send(f"{{\n{start}\n{self._launch(command, seconds)}\n}}")
        ran = self._follow(stop, deadline, on_output, command.stays_after)
        if ran.exit_code == _KILLED and time.monotonic() - sent_at >= seconds:
            return ExecResult(None, ran.output, ran.session)
        return ran

    def close(self) -> None:
        close_stream(self._stream)

    def _launch(self, command: Command, seconds: float) -> str:
        if command.stays_after:
            return f"(set +o posix\n{command.line}\n) </dev/null"
        if command.is_ours or self._shell != "bash":
            return f"exec {self._shell} -c {shlex.quote(command.line)} </dev/null"
        limit = math.ceil(seconds * 1000) if math.isfinite(seconds) else ""
        return f"set +o posix\nkill_sessions() {{\n{source('kill.sh')}}}\n{script('run', command.line, limit)}"

    def _follow(self, stop: Stop, deadline: Deadline, on_output: Callable[[bytes], None], last_line: str) -> ExecResult:
        self.is_waiting = has_ended = False
        output, session, first_line = Excerpt(_EXCERPT_HEAD_BYTES, _EXCERPT_TAIL_BYTES), None, b""
        backlog = _Backlog()
        for data in self._frames:
            stop.check()
            backlog.add(len(data))
            if session is None and data:
                first_line += data
                pid, newline, rest = first_line.partition(b"\n")
                session, data = (int(pid), rest) if newline and pid.isdigit() else (None, b"")
            if data:
                output.add(data)
                on_output(data)
                if last_line and f"\n{output.text()}".endswith(f"\n{last_line}\n"):
                    self.is_waiting = True
                    return ExecResult(0, output.text(), session)
            # A command whose session is not known yet could not be killed, so it gets a moment more.
            if deadline.passed and not has_ended and (session or first_line or deadline.overdue > 10):
                # It may have ended in time, with output that is still on its way.
                if self._api.exec_inspect(self._id)["Running"]:
                    return ExecResult(None, output.text(), session)
                has_ended = True
        self.close()
        # With no pid, what came is the engine's own word on why the command could not start.
        text = output.text() if session else first_line.decode(errors="replace")
        return ExecResult(_exit_code(self._api, self._id, stop), text, session)

    def _send(self, line: str) -> None:
        self._socket.settimeout(_SEND_TIMEOUT_SEC)
        with suppress(ConnectionError):  # it has ended or never started, and the stream says why
            self._socket.sendall(f"{line}\n".encode(errors="replace"))
        self._socket.settimeout(POLL_SEC)


def close_stream(stream: Any) -> None:
    """The SDK's response owns the socket, and would hold it until the garbage collector comes by."""
    if (response := getattr(stream, "_response", None)) is not None:
        response.close()
    stream.close()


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


def _frames(socket: Any) -> Iterator[bytes]:
    """The stream's payloads, and an empty one whenever it has been quiet for a moment."""
    received = bytearray()
    while True:
        try:
            data = socket.recv(1 << 18)
        except TimeoutError:
            yield b""
            continue
        except ConnectionResetError:
            return
        if not data:
            return
        received += data
        payload = bytearray()
        while len(received) >= _FRAME_HEADER.size:
            end = _FRAME_HEADER.size + _FRAME_HEADER.unpack_from(received)[1]
            if len(received) < end:
                break
            payload += received[_FRAME_HEADER.size : end]
            del received[:end]
        yield bytes(payload)


def _exit_code(api: Any, exec_id: str, stop: Stop) -> int:
    # The stream can close a moment before the engine has the status.
    for _ in range(_EXIT_STATUS_POLLS):
        state = api.exec_inspect(exec_id)
        if not state["Running"] and state["ExitCode"] is not None:
            return int(state["ExitCode"])
        stop.sleep(POLL_SEC / 2)
    raise ConnectionError("the command's output stream broke while it still ran")
