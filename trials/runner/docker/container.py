"""One Docker container of a sandbox. Files are copied in and out: bind mounts break on a remote engine."""

import io
import shlex
import tarfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from typing import IO, Any

from docker.errors import APIError, NotFound

from trials.core.outcomes import Reason
from trials.formats.tasks.spec import HealthCheck, Network
from trials.runner.control import Deadline, Fault, Stop
from trials.runner.docker import execs
from trials.runner.docker.engine import Connection, engine_faults
from trials.runner.docker.network_policy import NetworkPolicy
from trials.runner.sandbox import ROOT, Command, ExecResult, SandboxFile, Terminal, uploading
from trials.runner.scripts import script
from trials.runner.terminal import DockerTerminal

ROOT_NAMES = ("", ROOT, "root")  # the first stands for the image's user, so only where that is root
_KILL_TIMEOUT_SEC = 60
_KILLED_BY_SIGNAL = 128
_CHANGES = ("modified", "added", "deleted")
_OOM_EVENT_DELAY_SEC = 0.1


class Container:
    shell = "bash"

    def __init__(
        self, connection: Connection, container_id: str, image_id: str, workdir: str, stop: Stop, wiring: NetworkPolicy
    ) -> None:
        self.id, self.image_id, self.workdir = container_id, image_id, workdir
        self.has_run_anything = False
        self.user = ""
        self.runs_services = False
        self.healthcheck: HealthCheck | None = None
        self.terminal: Terminal | None = None
        self.sidecars: dict[str, Container] = {}
        self._connection, self._api, self._stop, self._wiring = connection, connection.api, stop, wiring
        self._unopened: Sequence[str] = ()
        self._waiting: execs.Exec | None = None

    def open_folders(self, folders: Sequence[str], can_wait: bool = False) -> None:
        """Make folders for any user. If they can wait, the first command makes them, which saves a call."""
        self._unopened = folders if can_wait else ()
        with uploading(self) as upload:
            for folder in () if can_wait else folders:
                upload.open_folder(folder)

    def open_terminal(self, user: str, env: Mapping[str, str]) -> Terminal:
        self.has_run_anything = True
        self.open_folders(self._unopened)
        shell = Command("", user, {**self._wiring.variables, **env}, self.workdir)
        with engine_faults("opening a terminal"):
            self.terminal = DockerTerminal(self._api, self.id, shell, self._stop, lambda pid: self.kill([pid], user))
        return self.terminal

    def set_network(self, policy: Network) -> None:
        self._wiring.apply(policy)

    def service(self, name: str) -> "Container":
        if name not in self.sidecars:
            raise Fault(Reason.ENVIRONMENT_FAILED, f"The task names the service {name!r}, which Compose did not start.")
        return self.sidecars[name]

    def stop(self) -> None:
        with engine_faults("stopping the container"):
            self._api.stop(self.id, timeout=0)

    def run(self, command: Command, deadline: Deadline, on_output: Callable[[bytes], None] | None = None) -> ExecResult:
        self.has_run_anything = True
        ran = self._exec(command, deadline, on_output)
        if ran.timed_out and ran.session:
            self.kill([ran.session], command.user)
        elif ran.exit_code is None or ran.exit_code > _KILLED_BY_SIGNAL or not ran.session:
            self._check_alive()
        return ran

    def kill(self, sessions: Collection[int], user: str) -> None:
        # Only a process's owner may see where its output goes, and only root may kill what it ran through sudo.
        for killer in dict.fromkeys([user or ROOT, ROOT]):
            ran = self._exec(Command(script("kill", *sessions), killer, is_ours=True), Deadline(_KILL_TIMEOUT_SEC))
        if ran.exit_code != 0:
            raise Fault(Reason.ENVIRONMENT_FAILED, f"A timed-out command could not be killed: {ran.output[-500:]}")

    def upload(self, tar: IO[bytes]) -> None:
        self._stop.check()
        with engine_faults("copying files into the container"):
            self._api.put_archive(self.id, "/", iter(lambda: tar.read(1 << 20), b""))

    @contextmanager
    def download(self, path: str, with_folders: bool = False) -> Iterator[Iterator[SandboxFile]]:
        with engine_faults(f"copying {path} out of the container"):
            try:
                chunks, _ = self._api.get_archive(self.id, path)
            except APIError as error:
                # The answer is the same for a missing path and a missing container; a file in the way gives a 500.
                self._check_alive()
                if not isinstance(error, NotFound) and "not a directory" not in str(error):
                    raise
                chunks = None
            try:
                yield self._files(chunks, with_folders) if chunks else iter(())
            except tarfile.TarError as error:
                raise ConnectionError(f"the copy broke off: {error}") from None
            finally:
                if chunks:
                    self._connection.hang_up()

    def last_output(self) -> str:
        """The end of what its entry point printed."""
        try:
            return bytes(self._api.logs(self.id, tail=20)[-4_000:]).decode(errors="replace")
        except APIError:  # some log drivers cannot be read back
            return ""

    def changed_paths(self) -> dict[str, str]:
        with engine_faults("listing the changed files"):
            return {change["Path"]: _CHANGES[change["Kind"]] for change in self._api.diff(self.id) or ()}

    def ran_out_of_memory(self) -> bool:
        # A kill inside an exec leaves the container's OOMKilled false. The times are the engine's, not ours.
        with engine_faults("reading its events"):
            until = datetime.fromisoformat(self._api.info()["SystemTime"]).timestamp() + _OOM_EVENT_DELAY_SEC
            wanted = {"container": self.id, "event": "oom"}
            return bool(list(self._api.events(since=1, until=f"{until:.9f}", filters=wanted, decode=True)))

    def _exec(
        self, command: Command, deadline: Deadline, on_output: Callable[[bytes], None] | None = None
    ) -> ExecResult:
        self._stop.check()
        # A shell that stays must not hand the proxy's variables on to a command under another policy.
        env = {} if command.stays_after else {**self._wiring.variables, **command.env}
        command = replace(command, workdir=command.workdir or self.workdir, env=env)
        if self._unopened and command.user not in ROOT_NAMES:
            self.open_folders(self._unopened)
        folders, self._unopened = shlex.join(self._unopened), ()
        first = f"{{ mkdir -p {folders}; chmod 777 {folders}; }} 2>/dev/null" if folders else ""
        show = on_output or (lambda data: None)
        with engine_faults("running a command"):
            if ran := self._run_in_waiting_shell(command, deadline, show):
                return ran
            with ExitStack() as ending:
                process = execs.Exec(self._api, self.id, command, self.shell)
                ending.callback(process.close)
                ran = process.run(command, self._stop, deadline, show, first)
                if process.is_waiting:
                    self._waiting = process
                    self._connection.closing.push(ending.pop_all())
                return ran

    def _run_in_waiting_shell(
        self, command: Command, deadline: Deadline, show: Callable[[bytes], None]
    ) -> ExecResult | None:
        """None if the command has not run: no shell waits, it is for another user, or it ended."""
        process, self._waiting = self._waiting, None
        if process is None:
            return None
        with closing(process):
            if (command.user or self.user) not in ROOT_NAMES:
                return None
            exports = (f"export {shlex.quote(f'{name}={value}')} || exit" for name, value in command.env.items())
            ran = process.run(replace(command, stays_after=""), self._stop, deadline, show, "\n".join(exports))
            return ran if ran.session or ran.timed_out else None

    def _check_alive(self) -> None:
        """A container that is being removed kills its commands before its state says so, hence the probe."""
        if self._exec(Command("true", ROOT, is_ours=True), Deadline(_KILL_TIMEOUT_SEC)).exit_code == 0:
            return
        # Either it is dying, or the agent has wrecked its shell, which is no fault of the engine.
        self._stop.sleep(1)
        with engine_faults("inspecting the container"):
            state = self._api.inspect_container(self.id)["State"]
        if not state["Running"]:
            raise Fault(Reason.ENVIRONMENT_FAILED, f"The container stopped with exit code {state['ExitCode']}.")

    def _files(self, chunks: Iterator[bytes], with_folders: bool) -> Iterator[SandboxFile]:
        with tarfile.open(fileobj=io.BufferedReader(_ChunkReader(chunks, self._stop)), mode="r|") as archive:
            for member in archive:
                if with_folders or not member.isdir():
                    content = archive.extractfile(member) if member.isfile() else None
                    yield SandboxFile(
                        member.name.partition("/")[2],
                        member.size,
                        member.mode,
                        content,
                        link=member.linkname if member.issym() else "",
                        is_folder=member.isdir(),
                        modified=member.mtime,
                        owner=(member.uid, member.gid),
                        same_as=member.linkname.partition("/")[2] if member.islnk() else "",
                    )


class Sidecar(Container):
    """Another service of the task. It may lack bash, and may have ended, as one that only prepares data does."""

    shell = "sh"

    def run(self, command: Command, deadline: Deadline, on_output: Callable[[bytes], None] | None = None) -> ExecResult:
        """Without bash, it is the worker that keeps the limit."""
        ran = super().run(command, deadline, on_output)
        deadline.check_undisturbed()
        return ran

    def _check_alive(self) -> None:
        with engine_faults("inspecting a service"):
            self._api.inspect_container(self.id)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], stop: Stop) -> None:
        self._chunks, self._stop = chunks, stop
        self._chunk = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._chunk:
            self._stop.check()
            self._chunk = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._chunk))
        buffer[:size] = self._chunk[:size]
        self._chunk = self._chunk[size:]
        return size
