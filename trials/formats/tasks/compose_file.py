"""What can be told of a task's Compose file before it runs. Only Compose itself ever interprets one."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trials.core.masking import is_secret_name
from trials.formats import folders
from trials.formats.tasks import compose_trust, settings_files
from trials.formats.tasks.spec import BrokenTask, ComposeSpec, EnvironmentSpec, TaskSpec

FILE_NAMES = ("docker-compose.yaml", "docker-compose.yml")
CLIENT_NAME = "T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME"
_LOGS = compose_trust.LOG_SOURCES
_HARBOR_LOGS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}
# What each format promises its Compose files. Names of images and containers are replaced before anything starts.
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
# Harbor's older Compose template reads these. A limit of 0 is none, where an empty one would be an error.
_HARBOR_DEFAULTS = {"TEST_DIR": "/tests", "CPUS": "0", "MEMORY": "0"}
_REFERENCE = re.compile(r"\$\$|\$\{(\w+)(:?\?[^}]{0,200})?\}")
_SLEEPS = (["sh", "-c", "sleep infinity"], ["sleep", "infinity"], "sleep infinity")
_WITHOUT_EFFECT = {"container_name", "ports", "expose"}  # names are ours, and no port is published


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
    def dotenv_names(self) -> set[str]:
        return set(re.findall(r"^(?:export )?(\w+) *=", self.dotenv, re.MULTILINE))

    @property
    def references(self) -> list[tuple[str, bool]]:
        """Each variable that it reads with no default, and whether it insists on a value, as `${NAME:?}` does."""
        matches = (found for text in _texts(self.document) for found in _REFERENCE.finditer(text))
        return sorted({(found[1], bool(found[2])) for found in matches if found[1]})

    def defaults(self, task_format: str) -> dict[str, str]:
        """The values of those variables where nothing else gives one."""
        names = {name for name, _ in self.references} - self.dotenv_names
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


def applied(spec: EnvironmentSpec, compose: ComposeFile, service: str, task_format: str) -> EnvironmentSpec:
    """The environment with its Compose file. One ordinary service needs no Compose, and starts far sooner without."""
    variables = VARIABLES[task_format]
    defaults = {name: value for name, value in compose.defaults(task_format).items() if name not in spec.env}
    known = variables | {name: value for name, value in defaults.items() if name not in _KNOWN_AT_THE_START}
    if (plain := _ordinary(spec, compose, service, known)) is not None:
        return plain
    given = {*known, *_KNOWN_AT_THE_START, *spec.env, *compose.dotenv_names}
    # As in Compose, a variable that is not set is empty. But a task that lacks its key would only seem to fail.
    reads = [
        f"${{{name}}}" if insists or is_secret_name(name) else f"${{{name}:-}}"
        for name, insists in compose.references
        if name not in given
    ]
    return spec.model_copy(update={"compose": ComposeSpec(file=compose.file, service=service, reads=reads)})


def with_its_needs(spec: TaskSpec, root: Path) -> TaskSpec:
    """Marks what its Compose files plainly ask for. The worker checks again, once Compose has resolved them."""
    needs: list[str] = []
    for file in dict.fromkeys(place.compose.file for place in spec.environments if place.compose):
        try:
            needs += compose_trust.needs(read(root, file).document, root, posixpath.dirname(file), resolved=False)
        except (TypeError, AttributeError) as error:
            raise BrokenTask(file, f"has a list or a value where Compose wants another kind: {error}") from error
    unenforceable = compose_trust.against_a_policy(needs) if spec.restricts_network else []
    unsupported = [*spec.unsupported, *(f"a network policy together with {need}" for need in unenforceable)]
    return spec.model_copy(update={"needs_trust": list(dict.fromkeys(needs)), "unsupported": unsupported})


def _ordinary(
    spec: EnvironmentSpec, compose: ComposeFile, name: str, variables: Mapping[str, str]
) -> EnvironmentSpec | None:
    if compose.document.keys() - {"services", "version"} or list(compose.services) != [name]:
        return None
    service = {key: value for key, value in compose.services[name].items() if key not in _WITHOUT_EFFECT}
    is_implicit = CLIENT_NAME not in variables  # Harbor builds its main service, and keeps it asleep, unasked
    if not is_implicit:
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
    env, workdir = _pairs(service.pop("environment", {}), variables), service.pop("working_dir", "")
    mounts = service.pop("volumes", [])
    is_ordinary = (
        (spec.image or dockerfile.is_file())
        and service.pop("command", _SLEEPS[0]) in _SLEEPS
        and isinstance(mounts, list)
        and all(re.fullmatch(r"\$\{\w+\}:\$\{\w+\}", str(mount)) for mount in mounts)
        and all(_filled(mount, variables).startswith(_LOGS) for mount in mounts)
        and isinstance(workdir, str)
        and "$" not in workdir
        and not service
    )
    if env is None or not is_ordinary:
        return None
    return spec.model_copy(update={"env": env | spec.env, "workdir": spec.workdir or workdir})


def _pairs(environment: Any, variables: Mapping[str, str]) -> dict[str, str] | None:
    """None unless each variable has a plain value."""
    if isinstance(environment, list) and all("=" in str(pair) for pair in environment):
        environment = dict(str(pair).split("=", 1) for pair in environment)
    if not isinstance(environment, dict) or not all(isinstance(value, str) for value in environment.values()):
        return None
    filled = {str(name): _filled(value, variables) for name, value in environment.items()}
    return None if any("$" in value for value in filled.values()) else filled


def _filled(text: str, variables: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
