"""Inspects a task's Compose file when the task is added. At run time, Compose itself interprets the file."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from trials.core.masking import is_secret_name
from trials.formats import folders
from trials.formats.tasks import compose_trust, settings_files
from trials.formats.tasks.spec import BrokenTask, ComposeSpec, EnvironmentSpec, TaskSpec

FILE_NAMES = ("docker-compose.yaml", "docker-compose.yml")
CLIENT_NAME = "T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME"
_LOGS = compose_trust.LOG_SOURCES
_HARBOR_LOGS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}
# The variables that each format sets. The names of images and containers are placeholders, replaced at the start.
VARIABLES = {
    "harbor": {
        "MAIN_IMAGE_NAME": "evalsite-main",
        **{f"HOST_{name}_PATH": f"{_LOGS}/{folder}" for name, folder in _HARBOR_LOGS.items()},
        **{f"ENV_{name}_PATH": f"/logs/{folder}" for name, folder in _HARBOR_LOGS.items()},
    },
    "terminal-bench": {
        CLIENT_NAME: "evalsite-client",
        "T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME": "evalsite-client",
        "T_BENCH_TASK_DOCKER_NAME_PREFIX": "evalsite",
        "T_BENCH_TEST_DIR": "/tests",
        "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
        "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/agent-logs",
        "T_BENCH_TASK_LOGS_PATH": f"{_LOGS}/sessions",
        "T_BENCH_TASK_AGENT_LOGS_PATH": f"{_LOGS}/agent-logs",
    },
}
_KNOWN_AT_THE_START = {"CONTEXT_DIR", "PREBUILT_IMAGE_NAME", "CPUS", "MEMORY"}
# Harbor's older Compose template reads these. Compose takes a limit of 0 as no limit, and refuses an empty one.
_HARBOR_DEFAULTS = {"TEST_DIR": "/tests", "CPUS": "0", "MEMORY": "0"}
# It matches $NAME and ${NAME}, with the operator of ${NAME:-default}, ${NAME:?error} or ${NAME:+x}. $$ is a plain $.
_REFERENCE = re.compile(r"\$\$|\$(?P<brace>\{)?(?P<name>[A-Za-z_]\w*)(?(brace):?(?P<operator>[-?+])?)")
_SLEEPS = (["sh", "-c", "sleep infinity"], ["sleep", "infinity"], "sleep infinity")
_WITHOUT_EFFECT = {"container_name", "ports", "expose"}  # We name containers and publish no ports.


@dataclass(frozen=True)
class ComposeFile:
    root: Path
    file: str
    document: dict[str, Any]

    @property
    def services(self) -> dict[str, dict[str, Any]]:
        return {name: service or {} for name, service in self.document.get("services", {}).items()}

    @property
    def dotenv(self) -> str:
        """The variables that Compose would read from beside the file."""
        file = posixpath.join(posixpath.dirname(self.file), ".env")
        return folders.read_text(self.root, file) if folders.inside(self.root, file).is_file() else ""

    @property
    def references(self) -> set[tuple[str, str]]:
        """The name and the operator, if any, of each variable that the file reads and its .env does not set."""
        matches = (found for text in _texts(self.document) for found in _REFERENCE.finditer(text))
        references = {(found["name"], found["operator"] or "") for found in matches if found["name"]}
        references |= {(name, "") for service in self.services.values() for name in _passed_through(service)}
        is_set = set(re.findall(r"^(?:export )?(\w+) *=", self.dotenv, re.MULTILINE))
        return {(name, operator) for name, operator in references if name not in is_set}

    def defaults(self, task_format: str) -> dict[str, str]:
        """The values of Harbor's variables, for those that the file reads and has no default of its own for."""
        names = {name for name, operator in self.references if operator in ("", "?")}
        return {name: value for name, value in _HARBOR_DEFAULTS.items() if name in names and task_format == "harbor"}


class _Shape(settings_files.Section):
    services: dict[str, dict[str, Any] | None] = {}


def find(root: Path, folder: str) -> str:
    files = (posixpath.join(folder, name) for name in FILE_NAMES)
    return next((file for file in files if folders.inside(root, file).is_file()), "")


def read(root: Path, file: str) -> ComposeFile:
    document = settings_files.read_yaml(root, file)
    settings_files.checked(_Shape, document, file)
    return ComposeFile(root, file, document)


def apply_to(spec: EnvironmentSpec, compose: ComposeFile, service: str, task_format: str) -> EnvironmentSpec:
    """The environment as its Compose file changes it."""
    variables = VARIABLES[task_format]
    defaults = {name: value for name, value in compose.defaults(task_format).items() if name not in spec.env}
    known = variables | {name: value for name, value in defaults.items() if name not in _KNOWN_AT_THE_START}
    if (plain := _without_compose(spec, compose, service, known)) is not None:
        return plain
    given = {*known, *_KNOWN_AT_THE_START, *spec.env}
    # As in Compose, a variable that is not set is empty. A key is required, or the agent would be blamed for its lack.
    reads = [
        f"${{{name}}}" if operator == "?" or (is_secret_name(name) and not operator) else f"${{{name}:-}}"
        for name, operator in sorted(compose.references)
        if name not in given
    ]
    return spec.model_copy(update={"compose": ComposeSpec(file=compose.file, service=service, reads=reads)})


def with_trust_needs(spec: TaskSpec, root: Path) -> TaskSpec:
    """Note what the task's Compose files ask of the machine. The worker checks again after Compose resolves them."""
    needs: list[str] = []
    for file in dict.fromkeys(place.compose.file for place in spec.environments if place.compose):
        try:
            needs += compose_trust.needs(read(root, file).document, root, posixpath.dirname(file), resolved=False)
        except (TypeError, AttributeError) as error:
            raise BrokenTask(file, f"has a list or a value where Compose wants another kind: {error}") from error
    unenforceable = compose_trust.against_a_policy(needs) if spec.restricts_network else []
    unsupported = [*spec.unsupported, *(f"a network policy together with {need}" for need in unenforceable)]
    return spec.model_copy(update={"needs_trust": list(dict.fromkeys(needs)), "unsupported": unsupported})


def _without_compose(
    spec: EnvironmentSpec, compose: ComposeFile, name: str, variables: Mapping[str, str]
) -> EnvironmentSpec | None:
    """A single ordinary service starts far sooner without Compose. This is None if the file needs Compose."""
    if compose.document.keys() - {"services", "version"} or list(compose.services) != [name]:
        return None
    service = {key: value for key, value in compose.services[name].items() if key not in _WITHOUT_EFFECT}
    if CLIENT_NAME in variables:  # Terminal-Bench's files state the build and the command, which Harbor implies.
        build = service.pop("build", None)
        build = {"context": build} if isinstance(build, str) else build
        if not isinstance(build, dict) or build.keys() - {"context", "dockerfile"} or "command" not in service:
            return None
        if not all(
            isinstance(path, str) and re.fullmatch(r"(\w[\w./-]*|\.(/[\w/-]*)?)", path) for path in build.values()
        ):
            return None
        service.pop("image", None)
        spec = spec.model_copy(update={"context": ".", **build})
    dockerfile = folders.inside(compose.root, posixpath.join(spec.context, spec.dockerfile))
    env, workdir = _plain_variables(service.pop("environment", {}), variables), service.pop("working_dir", "")
    mounts = service.pop("volumes", [])
    is_ordinary = (
        (spec.image or dockerfile.is_file())
        and service.pop("command", _SLEEPS[0]) in _SLEEPS
        and isinstance(mounts, list)
        and all(re.fullmatch(r"\$\{\w+\}:\$\{\w+\}", str(mount)) for mount in mounts)
        and all(Template(mount).safe_substitute(variables).startswith(_LOGS) for mount in mounts)
        and isinstance(workdir, str)
        and "$" not in workdir
        and not service
    )
    if env is None or not is_ordinary:
        return None
    return spec.model_copy(update={"env": env | spec.env, "workdir": spec.workdir or workdir})


def _plain_variables(environment: Any, variables: Mapping[str, str]) -> dict[str, str] | None:
    """A service's variables, or None if only Compose could work out one of their values."""
    if isinstance(environment, list) and all("=" in str(pair) for pair in environment):
        environment = dict(str(pair).split("=", 1) for pair in environment)
    if not isinstance(environment, dict) or not all(isinstance(value, str) for value in environment.values()):
        return None
    filled = {str(name): Template(value).safe_substitute(variables) for name, value in environment.items()}
    return None if any("$" in value for value in filled.values()) else filled


def _passed_through(service: dict[str, Any]) -> list[str]:
    """The variables that a service names without a value. Compose takes these from its own environment."""
    environment = service.get("environment")
    if isinstance(environment, dict):
        environment = [name for name, value in environment.items() if value is None]
    return [name for name in environment if str(name).isidentifier()] if isinstance(environment, list) else []


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
