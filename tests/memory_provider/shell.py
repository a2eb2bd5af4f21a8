"""A tiny stand-in for bash, over files in a dictionary. It refuses what it does not know, rather than guess.

It knows `;`, `&&`, `||`, `>`, `NAME=value`, `$NAME`, `[ -e PATH ]`, true, false, exit, echo, cat, touch and sleep, and
runs a file that is named by its path. It starts no process.
"""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from string import Template

from trials.runner.control import POLL_SEC, Deadline, OutOfTime, Stop
from trials.runner.output import OnOutput


@dataclass
class Shell:
    files: dict[str, bytes]
    workdir: str
    env: dict[str, str]
    stop: Stop
    deadline: Deadline
    write: OnOutput
    read: Callable[[], bytes] = bytes

    def run(self, script: str) -> int:
        """Returns the exit code, or raises OutOfTime."""
        status, words, is_skipped = 0, list[str](), False
        for line in script.splitlines():
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for token in [*lexer, ";"]:
                if token not in (";", "&&", "||"):
                    words.append(Template(token).safe_substitute(defaultdict(str, self.env)))
                    continue
                if words and not is_skipped:
                    if words[0] == "exit":
                        return int(words[1])
                    status = self._command(words)
                words, is_skipped = [], token == ("&&" if status else "||")
        return status

    def _command(self, words: list[str]) -> int:
        match words:
            case ["true" | "false" as name]:
                return int(name == "false")
            case ["[", "-e", path, "]"]:
                return int(self._path(path) not in self.files)
            case ["echo", *text, ">", path]:
                self.files[self._path(path)] = f"{' '.join(text)}\n".encode()
            case ["echo", *text]:
                self.write(f"{' '.join(text)}\n".encode())
            case ["cat"]:
                for data in iter(self.read, b""):
                    self.write(data)
            case ["touch", path]:
                self.files.setdefault(self._path(path), b"")
            case ["sleep", seconds]:
                self._sleep(Deadline(float(seconds)))
            case [path] if self._path(path) in self.files:
                return self.run(self.files[self._path(path)].decode())
            case [assignment] if "=" in assignment:
                variable, _, self.env[variable] = assignment.partition("=")
            case _:
                raise NotImplementedError(f"A sandbox in memory cannot run: {shlex.join(words)}")
        return 0

    def _sleep(self, end: Deadline) -> None:
        while not end.passed:
            if self.deadline.passed:
                raise OutOfTime
            self.stop.sleep(min(end.left, self.deadline.left, POLL_SEC))

    def _path(self, path: str) -> str:
        return posixpath.join(self.workdir, path)
