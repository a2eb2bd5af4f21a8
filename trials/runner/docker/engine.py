"""The Docker engine: connecting to it, and finding and removing what is ours in it."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.types import CancellableStream

from trials.core.outcomes import Reason
from trials.runner.control import Fault

INSTALLATION_LABEL = "evalsite.installation"
ATTEMPT_LABEL = "evalsite.attempt"
ENGINE_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)
HOW_TO_GET_ONE = "Start Docker, or run scripts/setup; see https://docs.docker.com/get-docker/."
_CALL_TIMEOUT_SEC = 120
_PROBE_TIMEOUT_SEC = 15

logger = logging.getLogger(__name__)


class NoEngine(Exception):
    pass


@dataclass(frozen=True)
class EngineFacts:
    version: str
    cpus: int
    memory_mb: int
    host: str
    data_folder: str
    identity: str


def identity(info: dict[str, Any]) -> str:
    """Its name alone will not do: every Docker Desktop has the same."""
    mark = hashlib.sha256(f"{info['ID']}{info['DockerRootDir']}".encode()).hexdigest()[:8]
    return f"{info['Name']} ({mark})"


def explain(error: BaseException) -> str:
    if isinstance(error, APIError) and error.explanation:
        return str(error.explanation)
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error) or type(error).__name__


@contextlib.contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise Fault(Reason.ENVIRONMENT_FAILED, f"The engine failed while {doing}: {explain(error)}") from error


class Connection:
    """A client for one thread's calls, whose latest streamed answer can be cut off from any thread."""

    def __init__(self, version: str | None, timeout_sec: float) -> None:
        self.api = docker.from_env(version=version, timeout=timeout_sec).api
        self.api.trust_env = False  # requests would search the environment for a proxy on every call
        self._latest: requests.Response | None = None
        self._abandoned = False
        self.closing = contextlib.ExitStack()  # for sockets that the client has handed over
        self.api.hooks["response"].append(self._remember)

    def _remember(self, response: requests.Response, **_: Any) -> None:
        self._latest = response
        if self._abandoned:
            self.hang_up()

    def abandon(self) -> None:
        """Hang up, also on an answer that has yet to start."""
        self._abandoned = True
        self.hang_up()

    def hang_up(self) -> None:
        """The engine ends a build, and frees a container that it is copying from, only when the client goes."""
        if self._latest is not None:
            with contextlib.suppress(OSError, AttributeError, DockerException):
                CancellableStream(None, self._latest).close()
            self._latest.close()

    def close(self) -> None:
        self.closing.close()
        self.api.close()


class Engine:
    def __init__(self, installation: str) -> None:
        self.installation = installation
        self._api_version: str | None = None

    def connect(self) -> Connection:
        return Connection(self._api_version, _CALL_TIMEOUT_SEC)

    def labels(self, attempt_id: int) -> dict[str, str]:
        return {INSTALLATION_LABEL: self.installation, ATTEMPT_LABEL: str(attempt_id)}

    def facts(self) -> EngineFacts:
        try:
            with contextlib.closing(Connection(None, _PROBE_TIMEOUT_SEC)) as connection:
                info = connection.api.info()
                self._api_version = connection.api.api_version
        except ENGINE_ERRORS as error:
            raise NoEngine(f"No Docker engine answers ({explain(error)}). {HOW_TO_GET_ONE}") from error
        return EngineFacts(
            info["ServerVersion"],
            info["NCPU"],
            info["MemTotal"] >> 20,
            info["Name"],
            info["DockerRootDir"],
            identity(info),
        )

    def sweep(self, still_running: Callable[[set[int]], Collection[int]]) -> None:
        """Remove our containers, networks and volumes whose attempt has ended.

        The engine is listed before the database is asked. An attempt exists before anything is made for it, so
        nothing new can be taken for a leftover.
        """
        with contextlib.closing(self.connect()) as connection:
            ours = self._ours(connection.api)
            running = still_running({attempt_id for attempt_id, _ in ours}) if ours else ()
            for attempt_id, remove in ours:
                if attempt_id not in running:
                    try:
                        remove()
                    except NotFound:
                        pass
                    except APIError as error:
                        logger.info("Left for the next sweep: %s", explain(error))

    def _ours(self, api: Any) -> list[tuple[int, Callable[[], None]]]:
        marked = {"label": [f"{INSTALLATION_LABEL}={self.installation}", ATTEMPT_LABEL]}
        kinds = (
            (api.containers(all=True, filters=marked), "Id", partial(api.remove_container, force=True, v=True)),
            (api.networks(filters=marked), "Id", api.remove_network),
            (api.volumes(filters=marked)["Volumes"] or [], "Name", api.remove_volume),
        )
        return [
            (int(item["Labels"][ATTEMPT_LABEL]), partial(remove, item[key]))
            for items, key, remove in kinds
            for item in items
            if item["Labels"][ATTEMPT_LABEL].isdecimal()
        ]
