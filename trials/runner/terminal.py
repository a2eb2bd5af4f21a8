"""An interactive shell in a container, for solutions that are keystrokes. It needs no tmux in the image."""

import re
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from trials.core.outcomes import Reason
from trials.runner.control import POLL_SEC, Deadline, Fault, Stop
from trials.runner.docker.execs import close_stream
from trials.runner.output import Excerpt, Tail
from trials.runner.sandbox import TERMINAL_COLUMNS, TERMINAL_ROWS, Command, ExecResult

_START = f'read -r go; cd "$1" 2>/dev/null; stty cols {TERMINAL_COLUMNS} rows {TERMINAL_ROWS}; echo ready; exec bash -l'
_START_TIMEOUT_SEC = 60
_UNREAD_BYTES = 16 << 20
# tmux's names, with what a terminal of its kind sends for them.
_KEYS = {
    **{"enter": "\r", "kpenter": "\r", "escape": "\x1b", "tab": "\t", "space": " ", "bspace": "\x7f", "btab": "\x1b[Z"},
    **{name: f"\x1bO{code}" for name, code in zip(("up", "down", "right", "left"), "ABCD", strict=True)},
    **{f"f{number}": f"\x1bO{code}" for number, code in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
    **{name: f"\x1b[{code}~" for code, name in enumerate(("home", "ic", "dc", "end", "ppage", "npage"), 1)},
    **{"pageup": "\x1b[5~", "pgup": "\x1b[5~", "pagedown": "\x1b[6~", "pgdn": "\x1b[6~", "c-space": "\0"},
}


def key_bytes(key: str) -> bytes:
    """What is not the name of a key is text."""
    if control := re.fullmatch(r"(?:[Cc]-|\^)([@-_a-z])", key):
        return bytes([ord(control[1]) & 0x1F])
    if key[:2] in ("M-", "m-") and (len(key) == 3 or key[2:].lower() in _KEYS):
        return b"\x1b" + key_bytes(key[2:])
    return _KEYS.get(key.lower(), key).encode(errors="replace")


class DockerTerminal:
    def __init__(self, api: Any, container: str, shell: Command, stop: Stop, kill: Callable[[int], None]) -> None:
        self._stop, self._kill = stop, kill
        self._session: int | None = None
        self._unread, self._arrived = Tail(_UNREAD_BYTES), threading.Condition()
        self.is_open = True
        arguments = ["sh", "-c", _START, "evalsite", shell.workdir]
        env = {"TERM": "screen", **shell.env}
        made = api.exec_create(
            container, arguments, stdin=True, tty=True, user=shell.user, environment=env, workdir="/"
        )
        self._stream = api.exec_start(made["Id"], tty=True, socket=True)
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(POLL_SEC)
        threading.Thread(target=self._read_to_the_end, daemon=True).start()
        self._knock()
        if (started := self.run(":", Deadline(_START_TIMEOUT_SEC), lambda data: None)).session is None:
            self.close()
            raise Fault(Reason.ENVIRONMENT_FAILED, f"No shell started in the container. {started.output[-500:]}")

    def type(self, keys: Sequence[str]) -> None:
        data = b"".join(map(key_bytes, keys))
        patience = Deadline(_START_TIMEOUT_SEC)
        while data and self.is_open and not patience.passed:
            self._stop.check()
            with suppress(OSError):  # the reader sees it if the shell has gone
                data = data[self._socket.send(data) :]

    def watch(self, seconds: float, on_output: Callable[[bytes], None]) -> None:
        self._stop.sleep(seconds)
        on_output(self._take(0))

    def run(self, line: str, deadline: Deadline, on_output: Callable[[bytes], None]) -> ExecResult:
        # The mark is an escape sequence that terminals do not show, and the echo of its command cannot match it.
        token = secrets.token_hex(4)
        mark = re.compile(rb"\x1b\]%s;(\d+);(\d+)\x07" % token.encode())
        self.type([f"{line}{'' if line.rstrip().endswith((';', '&')) else ';'} printf '\\e]{token};%s;%s\\a' $? $$\r"])
        output, recent = Excerpt(16_000, 48_000), b""
        while not deadline.passed:
            self._stop.check()
            was_open, data = self.is_open, self._take(POLL_SEC)
            output.add(data)
            on_output(data)
            if found := mark.search(recent := recent[-64:] + data):
                self._session = self._session or int(found[2])
                deadline.check_undisturbed()
                return ExecResult(int(found[1]), output.text(), self._session)
            if not was_open:
                return ExecResult(1, output.text(), self._session)
        self.kill()
        return ExecResult(None, output.text(), self._session)

    def kill(self) -> None:
        if self._session:
            self._kill(self._session)
        self.close()

    def close(self) -> None:
        self.is_open = False

    def _knock(self) -> None:
        """What is typed while the engine still sets the terminal up can be lost."""
        patience, heard = Deadline(_START_TIMEOUT_SEC), b""
        while b"ready" not in heard and self.is_open and not patience.passed:
            self.type(["Enter"])
            self._stop.sleep(0.2)
            heard += self._take(0)

    def _take(self, patience_sec: float) -> bytes:
        with self._arrived:
            if not (data := self._unread.marked()) and self._arrived.wait(patience_sec):
                data = self._unread.marked()
            self._unread = Tail(_UNREAD_BYTES)
            return data

    def _read_to_the_end(self) -> None:
        """Also while no one watches, or a server in the foreground would block on its output."""
        while self.is_open:
            try:
                data = self._socket.recv(1 << 16)
            except TimeoutError:
                continue
            except OSError:
                data = b""
            with self._arrived:
                self._unread.add(data)
                self.is_open &= bool(data)
                self._arrived.notify()
        close_stream(self._stream)
