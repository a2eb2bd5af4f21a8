"""The config of a Harbor trial, and the entry that it describes."""

import re
from typing import Any

from pydantic import AliasPath, Field

from trials.formats.results.fields import Amount, Count, Record
from trials.formats.results.found import UNKNOWN_AGENT, FoundEntry, changed_limits, entry_options

_ADDRESS = re.compile(r"(?:^|_)(?:HOST|URL|BASE|PROXY|ENDPOINT)$", re.IGNORECASE)


class ModelInfo(Record):
    name: str
    provider: str | None = None


class AgentInfo(Record):
    name: str | None = None
    version: str | None = None
    model_info: ModelInfo | None = None


class Settings(Record):
    """The keys that we read from the task, agent, verifier and environment phases of a config."""

    name: str | None = None
    path: str | None = None
    import_path: str | None = None
    skills: list[str] | None = None
    mcp_servers: list[dict[str, Any]] | None = None
    extra_allowed_hosts: list[str] | None = None
    load_trajectory: str | None = None
    resume_trajectory: bool | None = None
    model_name: str | None = None
    options: dict[str, Any] | None = Field(default=None, validation_alias=AliasPath("kwargs"))
    env: dict[str, Any] | None = None
    override_timeout_sec: Amount | None = None
    max_timeout_sec: Amount | None = None
    override_cpus: Amount | None = None
    override_memory_mb: Count | None = None
    override_storage_mb: Count | None = None
    override_gpus: Count | None = None


class SourceTrial(Record):
    """The trial that a regrade graded again."""

    trial_id: str | None = None
    path: str | None = None


class Config(Record):
    job_id: str | None = None
    source_trial: SourceTrial | None = None
    timeout_multiplier: Amount | None = None
    agent_timeout_multiplier: Amount | None = None
    verifier_timeout_multiplier: Amount | None = None
    extra_instructions: list[str] | None = None
    extra_instruction_paths: list[str] | None = None
    user_agent: Settings | None = None
    task: Settings = Field(default_factory=Settings)
    agent: Settings = Field(default_factory=Settings)
    verifier: Settings = Field(default_factory=Settings)
    environment: Settings = Field(default_factory=Settings)


def entry_of(config: Config, info: AgentInfo) -> FoundEntry:
    recorded = [info.model_info.provider, info.model_info.name] if info.model_info else []
    return FoundEntry(
        info.name or config.agent.name or UNKNOWN_AGENT,
        config.agent.model_name or "/".join(filter(None, recorded)),
        entry_options(_settings_beside_options(config) | (config.agent.options or {})),
        entry_variables((config.environment.env or {}) | (config.agent.env or {})),
        _overrides(config),
    )


def _settings_beside_options(config: Config) -> dict[str, Any]:
    """These can move a score as the agent's own options can."""
    agent, user = config.agent, config.user_agent
    settings = {
        # A subclass of one of Harbor's agents reports that agent's name.
        "import_path": agent.import_path or (":" in (agent.name or "") and agent.name),
        "skills": agent.skills,
        "mcp_servers": [server.get("name") for server in agent.mcp_servers or []],
        "extra_allowed_hosts": [*(agent.extra_allowed_hosts or []), *(config.environment.extra_allowed_hosts or [])],
        "load_trajectory": agent.load_trajectory,
        "resume_trajectory": agent.resume_trajectory,
        "extra_instructions": [*(config.extra_instructions or []), *(config.extra_instruction_paths or [])],
        "user_agent": user and [user.name or user.import_path, user.model_name],
        "verifier": config.verifier.import_path,
    }
    return {name: value for name, value in settings.items() if value}


def entry_variables(variables: dict[str, Any]) -> dict[str, str]:
    """Leaves out addresses, and `${NAME}`, which stands for a value that Harbor did not record."""
    return {
        name: str(value)
        for name, value in entry_options(variables).items()
        if not _ADDRESS.search(name) and "${" not in str(value)
    }


def _overrides(config: Config) -> dict[str, float]:
    """The time to build and to install changes no verdict, and people raise it in mid-job, so it is left out."""
    agent, verifier, environment = config.agent, config.verifier, config.environment
    of_phases = {
        "agent_timeout_multiplier": config.agent_timeout_multiplier,
        "verifier_timeout_multiplier": config.verifier_timeout_multiplier,
    }
    return changed_limits(
        timeout_multiplier=config.timeout_multiplier,
        # A phase's own multiplier replaces the general one.
        **{name: value for name, value in of_phases.items() if value != (config.timeout_multiplier or 1)},
        agent_timeout_sec=agent.override_timeout_sec,
        agent_max_timeout_sec=agent.max_timeout_sec,
        verifier_timeout_sec=verifier.override_timeout_sec,
        verifier_max_timeout_sec=verifier.max_timeout_sec,
        cpus=environment.override_cpus,
        memory_mb=environment.override_memory_mb,
        storage_mb=environment.override_storage_mb,
        gpus=environment.override_gpus,
    )
