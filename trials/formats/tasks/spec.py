"""What a task asks for, whichever format it was written in. Paths of the task's own files are relative to its root."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from trials.core import variables

MAIN_SERVICE = "main"
HANDOVER_MANIFEST = "handover.json"  # This file of an attempt says where each kept artifact came from.

Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]
Pause = Annotated[float, Field(ge=0, le=86400)]


class BrokenTask(Exception):
    def __init__(self, file: str, cause: str) -> None:
        super().__init__(f"{file}: {cause}")
        self.file = file
        self.cause = cause


def unsupported_refusal(needs: list[str]) -> str:
    return f"It needs {', '.join(needs)}, which Evalsite cannot provide."


def trust_refusal(needs: list[str]) -> str:
    return (
        f"It asks for {', '.join(needs)}, which would give it power over the worker's machine. "
        "It runs only if its dataset is marked as trusted."
    )


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class Network(_Spec):
    mode: Literal["public", "no-network", "allowlist"] = "public"
    allowed_hosts: list[str] = []

    def __str__(self) -> str:
        return f"allowlist ({', '.join(self.allowed_hosts)})" if self.mode == "allowlist" else self.mode

    def allowing(self, hosts: list[str]) -> "Network":
        if self.mode == "public" or not hosts:
            return self
        return Network(mode="allowlist", allowed_hosts=list(dict.fromkeys([*self.allowed_hosts, *hosts])))


class HealthCheck(_Spec):
    command: str
    interval_sec: float
    timeout_sec: float
    start_period_sec: float
    start_interval_sec: float
    retries: int


class ComposeSpec(_Spec):
    file: str
    service: str = MAIN_SERVICE  # The agent works in this service.
    reads: list[str] = []  # It has a `${NAME}` or `${NAME:-}` for each variable that only a worker can give.


class EnvironmentSpec(_Spec):
    image: str = ""  # Without a prebuilt image, one is built from `context`.
    context: str = ""
    dockerfile: str = "Dockerfile"  # The path is relative to the context.
    build_args: dict[str, str] = {}
    build_target: str = ""
    platform: str = ""  # For example, linux/arm64. If it is empty, the engine's own applies.
    context_digest: str = ""
    variant: str = ""  # It tells apart the images of one Compose file.
    copy_context: bool = False  # If so, the context is copied into a prebuilt image's working directory.
    compose: ComposeSpec | None = None
    build_timeout_sec: float = 600
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int = 0
    workdir: str = ""
    env: dict[str, str] = {}
    network: Network = Network()
    healthcheck: HealthCheck | None = None


class AgentSpec(_Spec):
    timeout_sec: float | None = None
    user: str = ""
    network: Network | None = None  # None keeps the environment's policy.


class Artifact(_Spec):
    source: str  # This is a path in the container.
    destination: str = ""  # It gets this name among the attempt's files.
    exclude: list[str] = []
    service: str = MAIN_SERVICE


class CollectHook(_Spec):
    command: str
    service: str = MAIN_SERVICE
    timeout_sec: Seconds = 60
    user: str = ""


class VerifierSpec(_Spec):
    timeout_sec: float = 600
    user: str = ""
    env: dict[str, str] = {}
    network: Network | None = None  # None keeps the policy of the environment that it runs in.
    tests: list[str] = ["tests"]  # They are copied to /tests in this order, unless the image has the tests.
    tests_digest: str = ""
    environment: EnvironmentSpec | None = None  # It is None if the tests share the agent's container.
    collect: list[CollectHook] = []
    artifacts: list[Artifact] = []
    parser: str = ""  # Terminal-Bench 1 reads the verdict from the tests' output, where Harbor has reward files.
    in_agents_shell: bool = False


class StepSpec(_Spec):
    name: str
    instruction: str
    agent: AgentSpec
    verifier: VerifierSpec
    solution: str = ""
    workdir: str = ""  # This folder is copied into the working directory.
    healthcheck: HealthCheck | None = None
    min_reward: dict[str, float] = {}


class McpServer(_Spec):
    name: str
    transport: Literal["stdio", "sse", "streamable-http"] = "sse"
    url: str = ""
    command: str = ""
    args: list[str] = []
    headers: dict[str, str] = {}


class TaskSpec(_Spec):
    format: str
    name: str
    instruction: str
    category: str = ""
    difficulty: str = ""
    suite: str = ""
    tags: list[str] = []
    environment: EnvironmentSpec
    agent: AgentSpec
    verifier: VerifierSpec
    steps: list[StepSpec] = []
    reward_strategy: Literal["mean", "final"] = "mean"
    has_solution: bool = False
    solution: str = ""  # The oracle runs this file.
    solution_env: dict[str, str] = {}
    mcp_servers: list[McpServer] = []
    skills_dir: str = ""  # This is a folder in the container.
    unsupported: list[str] = []  # The task is refused for these needs, which Evalsite cannot meet.
    needs_trust: list[str] = []  # It asks this of the engine's machine, such as privileged mode.

    def at(self, step: StepSpec) -> "TaskSpec":
        """The task as it is during one of its steps."""
        own = {name: getattr(step, name) for name in ("instruction", "agent", "verifier", "solution")}
        return self.model_copy(update={**own, "steps": []})

    def within(self, environment: EnvironmentSpec) -> "TaskSpec":
        return self.model_copy(update={"environment": environment})

    @property
    def agent_network(self) -> Network:
        return self.agent.network or self.environment.network

    @property
    def verifier_network(self) -> Network:
        return self.verifier.network or (self.verifier.environment or self.environment).network

    @property
    def verifiers(self) -> list[VerifierSpec]:
        return [step.verifier for step in self.steps] or [self.verifier]

    @property
    def environments(self) -> list[EnvironmentSpec]:
        return [self.environment, *(verifier.environment for verifier in self.verifiers if verifier.environment)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def context_digests(self) -> list[str]:
        """The digests that name the images built for this task."""
        return [environment.context_digest for environment in self.environments]

    @property
    def restricts_network(self) -> bool:
        """Whether the environment is cut off from the public network in any phase."""
        agents = [step.agent for step in self.steps] or [self.agent]
        phases = [agent.network for agent in agents] + [verifier.network for verifier in self.verifiers]
        return any(network and network.mode != "public" for network in [self.environment.network, *phases])

    @property
    def variable_templates(self) -> list[str]:
        """The texts in which the task may refer to a variable of the worker."""
        tables = [place.env for place in self.environments] + [verifier.env for verifier in self.verifiers]
        return [
            *(value for table in tables for value in table.values() if variables.is_template(value)),
            *(value for place in self.environments if place.compose for value in place.compose.reads),
            *(value for server in self.mcp_servers for value in server.headers.values()),
        ]
