"""The keys of Harbor's task.toml, with their types and defaults."""

import re
from ipaddress import ip_network
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trials.formats.tasks.settings_files import Section, lower
from trials.formats.tasks.spec import Artifact, CollectHook, McpServer, Network, Pause, Seconds

MAX_STEPS = 200
_MB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024}
_HOST_NAME = re.compile(r"(\*\.)?[a-z0-9][a-z0-9-]{0,62}(\.[a-z0-9][a-z0-9-]{0,62})*")


def _megabytes(size: Any) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])i?b?", lower(str(size)))
    if not found:
        raise ValueError('write a size such as "512M" or "2G"')
    return int(float(found[1]) * _MB_PER_UNIT[found[2]])


def _host(text: str) -> str:
    host = lower(text).rstrip(".")
    if _HOST_NAME.fullmatch(host):
        return str(host)
    try:
        return ip_network(host).compressed
    except ValueError:
        raise ValueError("write a host name, *.name, an address or a range, with no scheme, port or path") from None


def _artifact(item: Any) -> Artifact:
    artifact = Artifact.model_validate({"source": item} if isinstance(item, str) else item)
    if not artifact.source:
        raise ValueError("needs a source")
    if any(".." in PurePosixPath(path).parts or "\0" in path for path in (artifact.source, artifact.destination)):
        raise ValueError("must not hold ..")
    return artifact


def _mcp_server(item: Any) -> McpServer:
    if isinstance(item, dict) and (transport := lower(item.get("transport"))):
        item = item | {"transport": "streamable-http" if transport == "http" else transport}
    server = McpServer.model_validate(item)
    if not getattr(server, needed := "command" if server.transport == "stdio" else "url"):
        raise ValueError(f"the transport {server.transport} needs a {needed}")
    return server


def _folder_name(name: str) -> str:
    if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise ValueError("must be the name of a folder in steps/")
    return name


Megabytes = Annotated[int, Field(gt=0, lt=1 << 31)]
Size = Annotated[Megabytes, BeforeValidator(_megabytes)]
Artifacts = list[Annotated[Artifact, BeforeValidator(_artifact)]]
Lower = BeforeValidator(lower)


class _Networked(Section):
    network_mode: Annotated[Literal["public", "no-network", "allowlist"], Lower] | None = None
    allowed_hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], Field(max_length=400)] = []

    @model_validator(mode="after")
    def _hosts_need_an_allowlist(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist"')
        return self

    @property
    def network(self) -> Network | None:
        return Network(mode=self.network_mode, allowed_hosts=self.allowed_hosts) if self.network_mode else None


class HealthCheck(Section):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: Annotated[int, Field(ge=0)] = 3


class Environment(_Networked):
    build_timeout_sec: Seconds = 600
    docker_image: str = ""
    cpus: Annotated[float, Field(gt=0)] | None = None
    memory_mb: Megabytes | None = None
    memory: Size | None = None
    storage_mb: Megabytes | None = None
    storage: Size | None = None
    gpus: Annotated[int, Field(ge=0, lt=1000)] = 0
    tpu: Any = None
    os: Annotated[str, Lower] = "linux"
    workdir: str = ""
    env: dict[str, str] = {}
    mcp_servers: list[Annotated[McpServer, BeforeValidator(_mcp_server)]] = []
    skills_dir: str = ""
    allow_internet: bool = True
    healthcheck: HealthCheck | None = None


class Agent(_Networked):
    timeout_sec: Seconds | None = None
    user: str = ""


class Verifier(_Networked):
    timeout_sec: Seconds = 600
    user: str = ""
    env: dict[str, str] = {}
    environment_mode: Annotated[Literal["shared", "separate"], Lower] | None = None
    environment: Environment | None = None
    collect: list[CollectHook] = []

    @model_validator(mode="after")
    def _shared_has_no_environment(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('environment_mode = "shared" leaves no use for [verifier.environment]')
        return self

    @property
    def mode(self) -> str | None:
        return "separate" if self.environment else self.environment_mode


class Step(Section):
    name: Annotated[str, Field(max_length=200), AfterValidator(_folder_name)]
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    min_reward: Annotated[
        dict[str, float], BeforeValidator(lambda least: least if isinstance(least, dict) else {"reward": least})
    ] = {}
    healthcheck: HealthCheck | None = None
    artifacts: Artifacts = []


class _Solution(Section):
    env: dict[str, str] = {}


class _Package(Section):
    name: Annotated[str, Field(max_length=300)] = ""


class Config(Section):
    task: _Package = _Package()
    metadata: dict[str, Any] = {}
    environment: Environment = Environment()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: _Solution = _Solution()
    artifacts: Artifacts = []
    steps: Annotated[list[Step], Field(max_length=MAX_STEPS)] = []
    multi_step_reward_strategy: Annotated[Literal["mean", "final"], Lower] = "mean"

    @model_validator(mode="after")
    def _steps_differ(self) -> Self:
        if len({step.name.casefold() for step in self.steps}) < len(self.steps):
            raise ValueError("two steps have the same name")
        return self
