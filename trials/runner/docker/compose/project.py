"""Starts a task's services with Docker Compose, on images, networks and volumes that we make and label.

Whatever two trials of one task would fight over is taken out first: fixed names, published ports, and the task's
files, of which each trial gets its own copy.
"""

import hashlib
import json
import os
import posixpath
import shlex
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.types import IPAMConfig, IPAMPool

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import Reason
from trials.formats import folders
from trials.formats.tasks import compose_file, harbor_task
from trials.formats.tasks.spec import EnvironmentSpec
from trials.runner.control import Deadline, Fault
from trials.runner.docker import programs
from trials.runner.docker.compose import config, mounts
from trials.runner.docker.container import Container, Sidecar
from trials.runner.docker.network_policy import NetworkPolicy, proxy_variables
from trials.runner.docker.networks import Networks
from trials.runner.docker.resources import Resources
from trials.runner.docker.startup import Startup, health_check
from trials.runner.environment import log_folders

Service = dict[str, Any]

_SERVICE_LABEL = "com.docker.compose.service"
_OURS_TO_BUILD = {"context", "dockerfile", "args", "target", "labels", "pull", "no_cache"}
_LOOK_AGAIN_SEC = 0.2


class Project:
    def __init__(self, held: Resources, networks: Networks, wiring: NetworkPolicy) -> None:
        self._held, self._networks, self._wiring = held, networks, wiring
        self._work, self._api, self._environment = held.work, held.api, held.work.task.environment
        assert self._environment.compose
        self._spec = self._environment.compose
        self._document = config.resolve(self._work, self._spec, held.name)
        self._services: dict[str, Service] = self._document["services"]

    def start(self, storage_limit: Callable[[str], dict[str, Any] | None]) -> Container:
        work, services = self._work, self._services
        if self._spec.service not in services:
            raise Fault(Reason.ENVIRONMENT_FAILED, f"Compose would not start the service {self._spec.service}.")
        self._get_images()
        main = services[self._spec.service]
        self._keep_apart()
        self._apply_task_settings(main, storage_limit(main["image"]) if "build" not in main else None)
        startup = self._take_over_start(main)
        networks = self._make_networks()
        mounts.replace(self._held, self._document, main, posixpath.dirname(self._spec.file))

        deadline = Deadline(work.limits.build_timeout_sec)
        self._held.has_compose_project = True
        if work.task.restricts_network:
            self._up(deadline, "--no-start")
            members = [found["Id"] for found in self._held.services() if "networks" in services[_name(found)]]
            self._wiring.adopt(members, networks, self._environment.network)
        else:
            self._wiring.policy = self._environment.network
        self._up(deadline, "--detach")
        if work.task.format == harbor_task.FORMAT:
            self._await_health(deadline)
        sandbox = self._sandbox()
        if startup:
            startup.wait(work, sandbox)
        return sandbox

    def _get_images(self) -> None:
        """Through our own builder, so that each is built once per content and under a name of ours."""
        built, root = {}, self._work.task_folder.resolve()
        for name, service in self._services.items():
            if not (build := service.get("build")):
                continue
            context = Path(_literal(build["context"]))
            platform = service.get("platform", "")
            recipe = json.dumps([_digest(root, context) if context.is_relative_to(root) else "", build], sort_keys=True)
            recipe += platform
            source = EnvironmentSpec(
                context=os.path.relpath(context, root),
                dockerfile=_literal(build.get("dockerfile", "Dockerfile")),
                build_args={key: _literal(value) for key, value in _given(build.get("args")).items()},
                build_target=build.get("target", ""),
                platform=platform,
                context_digest=self._environment.context_digest,
                variant=hashlib.sha256(recipe.replace(str(root), "").encode()).hexdigest()[:16],
            )
            ours = self._held.images.name_of(source)
            built[service.get("image")] = service["image"] = ours
            if build.keys() <= _OURS_TO_BUILD and context.is_absolute():
                self._held.image(source)
                del service["build"]
            else:
                build["args"] = _given(build.get("args"))
            if name == self._spec.service:
                built[compose_file.VARIABLES["harbor"]["MAIN_IMAGE_NAME"]] = ours
        for service in self._services.values():
            service.pop("pull_policy", None)
            service["image"] = built.get(service["image"], service["image"])
            if service["image"] not in built.values():
                self._held.image(EnvironmentSpec(image=service["image"], platform=service.get("platform", "")))

    def _take_over_start(self, main: Service) -> Startup | None:
        """None if Compose itself builds the image, whose entry point is then not known beforehand."""
        if "build" in main:
            main["init"] = True
            return None
        image = Startup.of(self._api.inspect_image(main["image"]))
        entrypoint, command = _words(main.get("entrypoint")), _words(main.get("command"))
        # As in Compose, an entry point of the service's own discards the image's command.
        default = image.default_command if entrypoint is None else []
        entrypoint = [*image.entrypoint] if entrypoint is None else entrypoint
        startup = Startup(entrypoint, default, default if command is None else command)
        program, *arguments = (word.replace("$", "$$") for word in startup.arguments(self._work.limits))
        main.update(entrypoint=[program], command=arguments)
        main.pop("init", None)
        return startup

    def _keep_apart(self) -> None:
        self._document.pop("name", None)
        for name, service in self._services.items():
            for key in ("ports", "profiles", "logging"):
                service.pop(key, None)
            own_labels = {key: value for key, value in _given(service.get("labels")).items() if not _is_reserved(key)}
            service["labels"] = own_labels | self._held.labels
            service["environment"] = _given(service.get("environment"))
            fixed_name = service.pop("container_name", None)
            self._wiring.neighbours += filter(None, [name, fixed_name, service.get("hostname")])
            if service.get("network_mode", "default") == "default":
                service.pop("network_mode", None)
                joined = service.get("networks") or {"default": None}
                service["networks"] = {key: dict(joined[key] or {}) for key in joined}
                for settings in service["networks"].values():
                    self._wiring.neighbours += settings.get("aliases", [])
                    settings["aliases"] = [*settings.get("aliases", []), *[fixed_name] * bool(fixed_name)]

    def _apply_task_settings(self, main: Service, storage: dict[str, Any] | None) -> None:
        limits = self._work.limits
        variables = self._work.task_env(self._environment.env)
        main["environment"] |= {name: value.replace("$", "$$") for name, value in variables.items()}
        if self._environment.network.mode == "allowlist":
            for service in self._services.values():
                service["environment"] |= proxy_variables(self._wiring.neighbours)
        if self._environment.workdir:
            main["working_dir"] = self._environment.workdir.replace("$", "$$")
        resources = main.setdefault("deploy", {}).setdefault("resources", {})
        if limits.cpus:
            main.pop("cpus", None)
            resources.setdefault("limits", {})["cpus"] = f"{limits.cpus:g}"
        if limits.memory_mb:
            main.pop("mem_limit", None)
            resources.setdefault("limits", {})["memory"] = main["memswap_limit"] = f"{limits.memory_mb}m"
        if limits.gpus:
            resources.setdefault("reservations", {})["devices"] = [{"count": limits.gpus, "capabilities": ["gpu"]}]
        if storage:
            main["storage_opt"] = storage

    def _make_networks(self) -> list[str]:
        """Under a policy they are all internal, and the way out is plugged in apart from them."""
        declared = self._document.get("networks") or {}
        used = dict.fromkeys(key for service in self._services.values() for key in service.get("networks", ()))
        own = {key: settings for key in used if not (settings := declared.get(key) or {}).get("external")}
        wanted = {key: _network(settings, self._work.task.restricts_network) for key, settings in own.items()}
        names = self._held.make_networks(self._networks, wanted) if wanted else {}
        ours = {key: {"name": name, "external": True} for key, name in names.items()}
        self._document["networks"] = {key: ours.get(key) or declared[key] for key in used}
        return list(names.values())

    def _up(self, deadline: Deadline, how: str) -> None:
        arguments, given = ["-f", "-", "up", "--no-recreate", how], json.dumps(self._document).encode()
        env = programs.engine_variables() | {"COMPOSE_HTTP_TIMEOUT": "300"}
        config.call(self._work, self._held.name, arguments, env, deadline, given, diagnose=self._failure)

    def _await_health(self, deadline: Deadline) -> None:
        """As `up --wait`, which Compose 1 lacks."""
        while True:
            states = self._states()
            if failure := self._failure(states):
                raise Fault(Reason.ENVIRONMENT_FAILED, failure)
            starting = [name for name, _, state in states if state["Running"] and _health(state) == "starting"]
            if not starting:
                return
            if deadline.passed:
                raise Fault(Reason.ENVIRONMENT_FAILED, f"{starting[0]} was not healthy within {deadline.seconds:g} s.")
            self._work.stop.sleep(_LOOK_AGAIN_SEC)

    def _states(self) -> list[tuple[str, str, dict[str, Any]]]:
        return [(_name(s), s["Id"], self._api.inspect_container(s["Id"])["State"]) for s in self._held.services()]

    def _failure(self, states: list[tuple[str, str, dict[str, Any]]] | None = None) -> str:
        for name, container, state in self._states() if states is None else states:
            crashed = state["Status"] in ("exited", "dead") and state["ExitCode"]
            if crashed or (state["Running"] and _health(state) == "unhealthy"):
                try:
                    said = self._api.logs(container, tail=20)[-4_000:].decode(errors="replace")
                except APIError:  # some log drivers cannot be read back
                    said = ""
                ending = f"exited with {state['ExitCode']}" if crashed else "is unhealthy"
                return f"The service {name} {ending}.\n{last_lines(said)}".strip()
        return ""

    def _sandbox(self) -> Container:
        containers, configs = {}, {}
        for found in self._held.services():
            name, kind = _name(found), Container if _name(found) == self._spec.service else Sidecar
            settings = configs[name] = self._api.inspect_container(found["Id"])["Config"]
            workdir = settings["WorkingDir"] or "/"
            containers[name] = kind(
                self._held.connection, found["Id"], found["ImageID"], workdir, self._work.stop, self._wiring
            )
            containers[name].user = settings["User"]
        main = containers.pop(self._spec.service)
        main.sidecars = containers
        if self._work.task.format != harbor_task.FORMAT:  # a Harbor task has been awaited, with all its services
            main.healthcheck = health_check(configs[self._spec.service], self._work.limits)
        main.open_folders(log_folders(self._work))
        return main


def _network(settings: dict[str, Any], restricted: bool) -> dict[str, Any]:
    ranges = (settings.get("ipam") or {}).get("config") or ()
    pools = [IPAMPool(item.get("subnet"), item.get("ip_range"), item.get("gateway")) for item in ranges]
    return {
        "driver": settings.get("driver") or "bridge",
        "internal": restricted or bool(settings.get("internal")),
        "ipam": IPAMConfig(pool_configs=pools) if pools else None,
        **({"options": settings["driver_opts"]} if settings.get("driver_opts") else {}),
    }


def _name(container: dict[str, Any]) -> str:
    return str(container["Labels"][_SERVICE_LABEL])


def _health(state: dict[str, Any]) -> str:
    return str((state.get("Health") or {}).get("Status", ""))


def _is_reserved(label: str) -> bool:
    return label.startswith(("evalsite.", "com.docker.compose."))


def _given(variables: dict[str, Any] | None) -> dict[str, Any]:
    """One without a value would be filled in from the worker's environment."""
    return {name: value for name, value in (variables or {}).items() if value is not None}


def _words(command: str | list[str] | None) -> list[str] | None:
    """Compose 1 leaves a command that was written as one line so."""
    if command is None:
        return None
    return [_literal(word) for word in (shlex.split(command) if isinstance(command, str) else command)]


def _literal(text: object) -> str:
    return str(text).replace("$$", "$")


@lru_cache(maxsize=4096)
def _digest(root: Path, context: Path) -> str:
    return folders.digest(root, os.path.relpath(context, root)) if context.is_dir() else ""
