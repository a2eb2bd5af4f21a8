"""An interactive shell in a sandbox, for solutions that are keystrokes. It needs no tmux in the image."""

import re
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from trials.runner.control import POLL_SEC, Deadline, ProviderError, Stop
from trials.runner.output import Excerpt, OnOutput
from trials.runner.sandbox import EXCERPT_BYTES, Command, ExecResult, Sandbox

COLUMNS, ROWS = 160, 40
_START = f"stty cols {COLUMNS} rows {ROWS}; echo ready; exec bash -l"
_START_TIMEOUT_SEC = 60
_UNREAD_BYTES = 16 << 20
# These are tmux's names for keys, with the bytes that its kind of terminal sends for them.
_KEYS = {
    **{"enter": "\r", "kpenter": "\r", "escape": "\x1b", "tab": "\t", "space": " ", "bspace": "\x7f", "btab": "\x1b[Z"},
    **{name: f"\x1bO{code}" for name, code in zip(("up", "down", "right", "left"), "ABCD", strict=True)},
    **{f"f{number}": f"\x1bO{code}" for number, code in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
    **{name: f"\x1b[{code}~" for code, name in enumerate(("home", "ic", "dc", "end", "ppage", "npage"), 1)},
    **{"pageup": "\x1b[5~", "pgup": "\x1b[5~", "pagedown": "\x1b[6~", "pgdn": "\x1b[6~", "c-space": "\0"},
}


def key_bytes(key: str) -> bytes:
    """Anything that is not the name of a key is sent as text."""
    if control := re.fullmatch(r"(?:[Cc]-|\^)([@-_a-z])", key):
        return bytes([ord(control[1]) & 0x1F])
    if key[:2] in ("M-", "m-") and (len(key) == 3 or key[2:].lower() in _KEYS):
        return b"\x1b" + key_bytes(key[2:])
    return _KEYS.get(key.lower(), key).encode(errors="replace")


class Terminal:
    """It keeps its working directory and variables from one line to the next."""

    def __init__(self, sandbox: Sandbox, user: str, env: Mapping[str, str], stop: Stop) -> None:
        self._sandbox, self._user, self._stop = sandbox, user, stop
        self._session: int | None = None
        self._unread, self._arrived = Excerpt(0, _UNREAD_BYTES), threading.Condition()
        self._stream = sandbox.open_stream(Command(_START, user, {"TERM": "screen", **env}), tty=True)
        self.is_open = True
        threading.Thread(target=self._read_to_the_end, daemon=True).start()
        self._await_shell()
        sandbox.terminal = self

    def type(self, keys: Sequence[str]) -> None:
        """Each item is text, or tmux's name for a key, such as Enter or C-x."""
        with suppress(ConnectionError):  # The reading thread notices that the shell has gone.
            self._stream.write(b"".join(map(key_bytes, keys)))

    def watch(self, seconds: float, on_output: OnOutput) -> None:
        self._stop.sleep(seconds)
        on_output(self._take_output(0))

    def run(self, line: str, deadline: Deadline, on_output: OnOutput | None = None) -> ExecResult:
        """Type a line and wait for it to end. At the deadline, the shell is killed."""
        # The end is marked by an escape sequence, which terminals hide and the echo of the line cannot match.
        token = secrets.token_hex(4)
        mark = re.compile(rb"\x1b\]%s;(\d+);(\d+)\x07" % token.encode())
        self.type([f"{line}{'' if line.rstrip().endswith((';', '&')) else ';'} printf '\\e]{token};%s;%s\\a' $? $$\r"])
        output, recent = Excerpt(*EXCERPT_BYTES, on_output), b""
        while not deadline.passed:
            self._stop.check()
            was_open, data = self.is_open, self._take_output(POLL_SEC)
            output.add(data)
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
            self._sandbox.kill([self._session], self._user)
        self.is_open = False
        self._stream.close()

    def _await_shell(self) -> None:
        """Keys that are typed while the terminal is being set up can be lost, so press Enter until it answers."""
        patience, heard = Deadline(_START_TIMEOUT_SEC), b""
        while b"ready" not in heard and self.is_open and not patience.passed:
            self.type(["Enter"])
            self._stop.sleep(0.2)
            heard += self._take_output(0)
        if (started := self.run(":", Deadline(_START_TIMEOUT_SEC))).session is None:
            raise ProviderError(f"No shell started in the container. {started.output[-500:]}")

    def _take_output(self, patience_sec: float) -> bytes:
        with self._arrived:
            data = self._arrived.wait_for(lambda: self._unread.data(), patience_sec)
            self._unread = Excerpt(0, _UNREAD_BYTES)
            return data

    def _read_to_the_end(self) -> None:
        """Output is read even while no one watches, or a server in the foreground would block on it."""
        while data := self._stream.read():
            with self._arrived:
                self._unread.add(data)
                self._arrived.notify()
        self.is_open = False
        self._stream.close()
