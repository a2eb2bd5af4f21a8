"""Starts a task's containers, and removes them whatever happens."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from docker.errors import APIError
from docker.types import DeviceRequest

from trials.core.outcomes import Reason
from trials.formats.tasks import terminal_bench_task
from trials.formats.tasks.spec import trust_refusal
from trials.runner.assignment import Assignment
from trials.runner.control import Fault
from trials.runner.docker.compose.project import Project
from trials.runner.docker.container import ROOT_NAMES, Container
from trials.runner.docker.engine import Engine, engine_faults, explain
from trials.runner.docker.images import Images
from trials.runner.docker.network_policy import NetworkPolicy
from trials.runner.docker.networks import Networks
from trials.runner.docker.resources import Resources
from trials.runner.docker.startup import Startup, health_check, needing_bash
from trials.runner.environment import log_folders
from trials.runner.sandbox import Sandbox

_CONTAINERD_STORE = ["driver-type", "io.containerd.snapshotter.v1"]
# Terminal-Bench 1 waits for no service, but takes this long to start its recording, and its tasks count on that.
_TERMINAL_BENCH_HEAD_START_SEC = 3


class DockerProvider:
    def __init__(self, engine: Engine, images: Images, networks: Networks) -> None:
        self._engine, self._images, self._networks = engine, images, networks
        self._limits_storage: bool | None = None

    @contextmanager
    def start(self, work: Assignment) -> Iterator[Sandbox]:
        if work.task.needs_trust and not work.trusted:
            raise Fault(Reason.ENVIRONMENT_FAILED, trust_refusal(work.task.needs_trust))
        with engine_faults("connecting"):
            connection = self._engine.connect()
        with closing(connection), closing(Resources(self._engine, self._images, connection, work)) as held:
            wiring = NetworkPolicy(held, self._networks)
            with needing_bash(), engine_faults("starting the container"):
                if work.task.environment.compose:
                    project = Project(held, self._networks, wiring)
                    sandbox = project.start(partial(self._storage_limit, held))
                else:
                    sandbox = self._start_alone(held, wiring)
            if not work.role:
                work.recorder.update(image_id=sandbox.image_id)
            runs_services = sandbox.runs_services or work.task.environment.compose
            if runs_services and work.task.format == terminal_bench_task.FORMAT:
                work.stop.sleep(_TERMINAL_BENCH_HEAD_START_SEC)
            yield sandbox

    def _start_alone(self, held: Resources, wiring: NetworkPolicy) -> Container:
        work, environment, limits = held.work, held.work.task.environment, held.work.limits
        image = held.image(environment)
        workdir = environment.workdir or image["Config"].get("WorkingDir") or "/"
        startup = Startup.of(image)
        network, memory = wiring.first_network(environment.network), limits.memory_mb and f"{limits.memory_mb}m"
        host_config = held.api.create_host_config(
            nano_cpus=int(limits.cpus * 1e9) if limits.cpus else None,
            mem_limit=memory,
            memswap_limit=memory,  # no swap, or the limit would mean something else on each machine
            network_mode=network,
            storage_opt=self._storage_limit(held, image["Id"]),
            device_requests=[DeviceRequest(count=limits.gpus, capabilities=[["gpu"]])] if limits.gpus else None,
        )
        made: list[Container] = []

        def open_logs(container: str) -> None:
            made.append(Container(held.connection, container, image["Id"], workdir, work.stop, wiring))
            made[-1].user = image["Config"].get("User") or ""
            made[-1].healthcheck = health_check(image["Config"], limits)
            can_wait = made[-1].user in ROOT_NAMES and not startup.runs_services
            made[-1].open_folders(log_folders(work), can_wait)

        run = partial(
            held.run_container,
            image["Id"],
            before_start=open_logs,
            entrypoint=startup.arguments(limits),
            healthcheck={"test": ["NONE"]},  # we ask it ourselves, and only until it passes
            environment=work.task_env(environment.env) | (wiring.variables if startup.runs_services else {}),
            working_dir=workdir,
            host_config=host_config,
        )
        wiring.members = [self._networks.on_shared(held.api, work, run) if network == self._networks.shared else run()]
        startup.wait(work, made[-1])
        return made[-1]

    def _storage_limit(self, held: Resources, image: str) -> dict[str, Any] | None:
        """Only some storage drivers can set one, and the way to learn it is to try."""
        if not (size_mb := held.work.limits.storage_mb):
            return None
        option = {"size": f"{size_mb}M"}
        if self._limits_storage is None and _CONTAINERD_STORE in (held.api.info().get("DriverStatus") or ()):
            self._limits_storage = False  # it accepts the option, and ignores it
        if self._limits_storage is None:
            try:
                config = held.api.create_host_config(storage_opt=option, network_mode="none")
                held.remove_container(held.make_container(image, "probe", command=["true"], host_config=config))
                self._limits_storage = True
            except APIError as error:
                if not re.search("storage.?opt|quota", explain(error), re.IGNORECASE):
                    raise
                self._limits_storage = False
        if not self._limits_storage:
            held.work.recorder.say(f"This engine cannot limit storage, so the task's {size_mb:,} MB is not enforced")
        return option if self._limits_storage else None
