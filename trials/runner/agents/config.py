"""All that an agent is made from, beyond the task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trials.runner.model_calls.service import ModelService

if TYPE_CHECKING:
    from trials.runner.agents.python_class.loading import OwnClass


@dataclass(frozen=True)
class AgentConfig:
    runner: str  # module:name of what makes the agent; empty if this worker lacks it
    options: Mapping[str, Any]  # with their defaults
    service: ModelService
    files: Path | None  # a saved agent's
    cache: Path  # for what a worker fetches once
    harbor_python: str
    own_folders: tuple[Path, ...]  # where Python agents, and the files that options name, may lie
    own_class: "OwnClass | None" = None  # a Python agent's, in the version that its entry stands for
    watched: Mapping[Path, str] = field(default_factory=dict)  # digests of the files that options name
