"""All that one sandbox has in the engine. Each thing carries our labels from the start, for the sweep after a crash."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from docker.errors import NotFound

from trials.formats.tasks.spec import EnvironmentSpec
from trials.runner.assignment import Assignment
from trials.runner.docker.engine import ENGINE_ERRORS, Connection, Engine, explain
from trials.runner.docker.images import Images
from trials.runner.docker.networks import Networks

logger = logging.getLogger(__name__)
_numbers = count(1)


class Resources:
    def __init__(self, engine: Engine, images: Images, connection: Connection, work: Assignment) -> None:
        self.connection, self.api, self.work, self.images = connection, connection.api, work, images
        self.labels = engine.labels(work.attempt_id)
        role = f"-{work.role}{next(_numbers)}" if work.role else ""
        self.name = f"evalsite-{engine.installation}-{work.attempt_id}{role}"
        self.has_compose_project = False
        self._containers: list[str] = []
        self._networks: list[str] = []
        self._volumes: list[str] = []

    def image(self, environment: EnvironmentSpec) -> dict[str, Any]:
        return self.images.ensure(self.connection, self.work, environment)

    def minimal_image(self) -> str:
        """For containers of our own."""
        return str(self.image(EnvironmentSpec(image="debian:bookworm-slim"))["Id"])

    def make_container(self, image: str, purpose: str = "", **settings: Any) -> str:
        name = f"{self.name}-{purpose}" if purpose else self.name
        made = self.api.create_container(image, name=name, labels=self.labels, detach=True, **settings)
        self._containers.append(made["Id"])
        return str(made["Id"])

    def run_container(
        self, image: str, purpose: str = "", before_start: Callable[[str], None] | None = None, **settings: Any
    ) -> str:
        container = self.make_container(image, purpose, **settings)
        try:
            if before_start:
                before_start(container)
            self.api.start(container)
        except ENGINE_ERRORS:
            self.remove_container(container)
            raise
        return container

    def remove_container(self, container: str) -> None:
        self.api.remove_container(container, force=True, v=True)  # a polite stop would wait 10 s
        self._containers.remove(container)

    def make_networks(self, networks: Networks, wanted: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
        """Gives each one's name in the engine."""
        names = {key: f"{self.name}_{key}" for key in wanted}
        networks.make_private(self.api, self.work, {names[key]: settings for key, settings in wanted.items()})
        self._networks += names.values()
        return names

    def make_volume(self, key: str, **settings: Any) -> dict[str, Any]:
        volume = dict(self.api.create_volume(f"{self.name}_{key}", labels=self.labels, **settings))
        self._volumes.append(volume["Name"])
        return volume

    def services(self) -> list[dict[str, Any]]:
        return list(self.api.containers(all=True, filters={"label": f"com.docker.compose.project={self.name}"}))

    def close(self) -> None:
        api = self.api
        try:
            containers = self._containers + [
                found["Id"] for found in (self.services() if self.has_compose_project else ())
            ]
            for remove, things in (
                (lambda container: api.remove_container(container, force=True, v=True), containers),
                (api.remove_network, self._networks),
                (api.remove_volume, self._volumes),
            ):
                for thing in things:
                    with suppress(NotFound):
                        remove(thing)
        except ENGINE_ERRORS as error:
            logger.info("Some of %s is left for the sweep: %s", self.name, explain(error))
