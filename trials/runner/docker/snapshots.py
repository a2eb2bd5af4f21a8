"""Keeps a container's files as an image, so that tests can run on them later."""

import posixpath
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from docker.errors import APIError, NotFound

from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, interruptible
from trials.runner.docker.container import Container
from trials.runner.docker.engine import Connection, Engine, identity
from trials.runner.docker.network_policy import proxy_variables
from trials.runner.sandbox import ROOT, Command

TIMEOUT_SEC = 3600
# What only keeps a container or a terminal open.
_IDLE = re.compile(r"(\S*/)?(-?(ba)?sh( -[il]+| --login)?|tmux\b.*|((ba)?sh -c )?sleep infinity|tail -f /dev/null)")


@dataclass(frozen=True)
class Taken:
    engine: str
    size: int
    running: list[str]


class Snapshots:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._repository = f"evalsite-{engine.installation}-snapshots"

    def name(self, attempt_id: int, number: int) -> str:
        return f"{self._repository}:{attempt_id}-{number}"

    def take(self, work: Assignment, container: Container, name: str, processes: list[str]) -> Taken:
        first = container.run(Command("tr '\\0' ' ' </proc/1/cmdline", ROOT), Deadline(60)).output.strip()
        if not first.startswith("sleep "):  # it is an init system, and not our own first process
            processes = [first, *processes]
        with closing(Connection(None, TIMEOUT_SEC)) as connection:
            api = connection.api
            inspected = api.inspect_container(container.id)
            mounts = [mount["Destination"] for mount in inspected["Mounts"] if self._is_its_own(mount)]
            # Whatever `commit` is told, the image keeps a copy of the container's settings; and it leaves volumes out.
            is_plain = not mounts and work.recorder.masker.json(inspected["Config"]) == inspected["Config"]
            size = interruptible(
                lambda: _commit(api, inspected, name) if is_plain else self._copy(api, work, inspected, name, mounts),
                work.stop,
                Deadline(TIMEOUT_SEC),
            )
            running = [process for process in processes if not _IDLE.fullmatch(process)]
            running += [f"the service {service}" for service in container.sidecars]
            running += ["the mounts and settings of its Compose file"] * bool(work.task.environment.compose)
            running += ["the agent's shell"] * work.task.verifier.in_agents_shell
            return Taken(identity(api.info()), size, work.recorder.masker.json(running))

    def present(self) -> dict[str, int]:
        """The snapshots in this engine, each with its attempt."""
        with closing(self._engine.connect()) as connection:
            tags = [tag for image in connection.api.images(self._repository) for tag in image["RepoTags"] or ()]
        ours = re.compile(rf"{self._repository}:(\d+)-.+")
        return {tag: int(found[1]) for tag in tags if (found := ours.fullmatch(tag))}

    def remove(self, name: str) -> bool:
        with closing(self._engine.connect()) as connection:
            try:
                with suppress(NotFound):
                    connection.api.remove_image(name)
            except APIError:  # a container still uses it
                return False
        return True

    def _is_its_own(self, mount: dict[str, Any]) -> bool:
        """A volume, or a copy of a task's file in one. Anything else is the host's, or in memory."""
        return mount["Type"] == "volume" or f"evalsite-{self._engine.installation}-" in mount.get("Source", "")

    def _copy(self, api: Any, work: Assignment, inspected: dict[str, Any], name: str, mounts: list[str]) -> int:
        """Through a new container, which never runs: it gets all the files, and the settings that hold no key."""
        config, masker, files_only = inspected["Config"], work.recorder.masker, f"{name}-files"
        api.import_image_from_stream(api.export(inspected["Id"]), *files_only.split(":"))
        stage = api.create_container(
            files_only,
            ["true"],
            environment=[pair for pair in config["Env"] or () if masker.text(pair) == pair],
            user=config["User"],
            working_dir=config["WorkingDir"],
            labels=self._engine.labels(work.attempt_id),
            host_config=api.create_host_config(network_mode="none"),
        )["Id"]
        try:
            for path in sorted(mounts):
                api.put_archive(stage, posixpath.dirname(path), api.get_archive(inspected["Id"], path)[0])
            _commit(api, api.inspect_container(stage), name)
        finally:
            api.remove_container(stage, force=True)
            api.remove_image(files_only)
        return int(api.inspect_image(name)["Size"])


def _commit(api: Any, inspected: dict[str, Any], name: str) -> int:
    """Returns the size that it adds."""
    proxy = proxy_variables()["http_proxy"]
    stale = [f"{pair.partition('=')[0]}=" for pair in inspected["Config"]["Env"] or () if pair.endswith(f"={proxy}")]
    # No entry point: on a second start, it could reset the very files that are to be graded.
    api.commit(inspected["Id"], *name.split(":"), conf={"Entrypoint": [], "Cmd": ["true"], "Env": stale})
    return int(api.history(name)[0]["Size"])
