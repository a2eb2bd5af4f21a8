"""What agents and the verifier may ask of the place where a task runs.

A sandbox that is itself lost raises `Fault(ENVIRONMENT_FAILED)`. It never passes that off as a command's output.
"""

import io
import posixpath
import shlex
import tarfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Protocol

from trials.formats import folders
from trials.formats.tasks import task_inputs
from trials.formats.tasks.spec import HealthCheck, Network
from trials.runner.control import Deadline

ROOT = "0"
# Linux refuses a longer argument or variable.
MAX_ARGUMENT_BYTES = 128_000
TERMINAL_COLUMNS, TERMINAL_ROWS = 160, 40


@dataclass(frozen=True)
class Command:
    line: str  # for `bash -c`
    user: str = ""  # empty: the image's
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""  # empty: the task's
    # A short script of ours, which starts no server. It runs without the helpers, so it needs no further process.
    is_ours: bool = False
    # The last line that a root script of ours prints. Its shell may then stay for the next command, saving a start.
    stays_after: str = ""


@dataclass(frozen=True)
class ExecResult:
    exit_code: int | None  # None: it was killed at its deadline
    output: str  # its start and its end, if it was long
    session: int | None = None  # names all that it started; None if it could not start

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None

    @property
    def ending(self) -> str:
        return "timed out" if self.timed_out else f"exited with {self.exit_code}"


@dataclass(frozen=True)
class SandboxFile:
    path: str  # below the folder that was asked for; empty if a single file was
    size: int
    mode: int
    content: IO[bytes] | None  # None: a link or a device, which is never followed
    link: str = ""  # where a symbolic link points
    is_folder: bool = False
    modified: float = 0
    owner: tuple[int, int] = (0, 0)  # user and group
    same_as: str = ""  # the earlier path to which it is a hard link

    def as_member(self, top: str) -> tarfile.TarInfo:
        """For a tar that puts it back as it was. `top` is the path that was asked for."""
        info = tarfile.TarInfo(posixpath.join(top, self.path).strip("/"))
        info.mode, info.mtime, (info.uid, info.gid) = self.mode, self.modified, self.owner
        if self.is_folder:
            info.type = tarfile.DIRTYPE
        elif self.link:
            info.type, info.linkname = tarfile.SYMTYPE, self.link
        elif self.same_as:
            info.type, info.linkname = tarfile.LNKTYPE, posixpath.join(top, self.same_as).strip("/")
        else:
            info.size = self.size
        return info


class Terminal(Protocol):
    """An interactive shell, which keeps its folder and variables from one line to the next."""

    is_open: bool

    def type(self, keys: Sequence[str]) -> None:
        """Each is text, or tmux's name for a key, such as Enter or C-x."""

    def watch(self, seconds: float, on_output: Callable[[bytes], None]) -> None: ...

    def run(self, line: str, deadline: Deadline, on_output: Callable[[bytes], None]) -> ExecResult:
        """Type a line and wait for its end. At the deadline, the shell is killed."""

    def kill(self) -> None: ...


class Sandbox(Protocol):
    image_id: str
    workdir: str
    terminal: Terminal | None  # the one that was last opened
    user: str  # the image's; empty for root
    runs_services: bool  # it started something of the image's or the task's
    healthcheck: HealthCheck | None  # the image's own, if that has yet to be awaited

    def run(self, command: Command, deadline: Deadline, on_output: Callable[[bytes], None] | None = None) -> ExecResult:
        """The sandbox itself ends the command at the deadline, even if the worker is stalled by then."""

    def kill(self, sessions: Collection[int], user: str) -> None:
        """End all that these commands started, but for the servers that they deliberately detached."""

    def upload(self, tar: IO[bytes]) -> None:
        """Unpack a tar at the root."""

    def download(self, path: str, with_folders: bool = False) -> AbstractContextManager[Iterator[SandboxFile]]:
        """The files at a path, as they stream in. There are none if it does not exist."""

    def ran_out_of_memory(self) -> bool: ...

    def open_terminal(self, user: str, env: Mapping[str, str]) -> Terminal: ...

    def set_network(self, policy: Network) -> None:
        """For all of the task's services. They still reach each other."""

    def service(self, name: str) -> "Sandbox":
        """Another of the task's Compose services."""

    def stop(self) -> None:
        """End all that runs in it. Other services go on."""


def as_if_typed(line: str) -> str:
    """Run a command with what a terminal's shell would have read first: the profile and .bashrc."""
    return f"exec bash -lic {shlex.quote(f'exec {line} 2>&1')} 2>/dev/null"


class Upload:
    """What to put into a sandbox. It all goes in one call, since each call costs as much as a command."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive

    def folder(self, source: Path, target: str, executable: Collection[str] = ()) -> None:
        folders.add_to_tar(self._archive, source, target.strip("/"), executable)

    def task_inputs(self, task_folder: Path, folder: str, target: str, executable: Collection[str] = ()) -> None:
        """A task's tests or solution."""
        task_inputs.add_to_tar(self._archive, task_folder, folder, target.strip("/"), executable)

    def open_folder(self, target: str) -> None:
        """A folder that any user may write to."""
        info = self._info(target, 0o777)
        info.type = tarfile.DIRTYPE
        self._archive.addfile(info)

    def file(self, target: str, content: bytes, mode: int = 0o644) -> None:
        info = self._info(target, mode)
        info.size = len(content)
        self._archive.addfile(info, io.BytesIO(content))

    def copy(self, source: Path, target: str) -> None:
        """A file of any size."""
        status = source.stat()
        info = self._info(target, folders.kept_mode(status.st_mode))
        info.size, info.mtime = status.st_size, int(status.st_mtime)
        with source.open("rb") as content:
            self._archive.addfile(info, content)

    def member(self, info: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        self._archive.addfile(info, content)

    def _info(self, target: str, mode: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(target.strip("/"))
        info.mode, info.mtime = mode, int(time.time())
        return info


@contextmanager
def uploading(sandbox: Sandbox) -> Iterator[Upload]:
    with SpooledTemporaryFile(4 << 20) as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            yield Upload(archive)
            is_empty = not archive.getmembers()
        if not is_empty:
            packed.seek(0)
            sandbox.upload(packed)
