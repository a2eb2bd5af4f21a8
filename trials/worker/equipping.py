"""Makes an attempt's kit from what its claim recorded."""

from collections.abc import Mapping

from django.conf import settings

from trials.agents import installed
from trials.agents.kinds import AgentKind
from trials.core import variables
from trials.models import Attempt
from trials.runner.agents.config import AgentConfig
from trials.runner.model_calls import service
from trials.storage import task_files
from trials.worker.pinning import Materials


def agent_variables(attempt: Attempt, keys: Mapping[str, str]) -> dict[str, str]:
    """A saved agent's own, and over them the job's."""
    own = attempt.config.get("saved_agent", {}).get("variables", {})
    return variables.resolve(own | attempt.trial.job.variables, keys)


def kit_for(attempt: Attempt, keys: Mapping[str, str], materials: Materials) -> AgentConfig:
    entry, saved = attempt.trial.own_entry, attempt.config.get("saved_agent", {})
    kind = installed.lookup(saved.get("base") or entry.agent) or AgentKind(entry.agent, "", runner="")
    options = kind.with_defaults(materials.options) | {name: saved[name] for name in ("run", "setup") if saved}
    given = agent_variables(attempt, keys)
    return AgentConfig(
        runner=kind.runner,
        options=options,
        service=service.resolve(entry.model, attempt.config, options.get("api_base"), given, keys),
        files=task_files.local_copy(saved["files_digest"]) if saved.get("files_digest") else None,
        cache=settings.AGENT_CACHE,
        harbor_python=settings.HARBOR_PYTHON,
        own_folders=tuple(materials.folders),
        own_class=materials.own_class,
        watched=materials.watched,
    )
