"""The agents that can be launched: the installed ones, and those that users saved."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from trials.agents import endpoints, installed, saved
from trials.agents.kinds import AgentKind
from trials.core import variables
from trials.core.errors import InputError
from trials.core.masking import is_secret_name


def agents() -> dict[str, AgentKind]:
    """Harbor's many come last."""
    kinds = saved.kinds() | installed.by_name()
    groups = ["Built in", "Your own", installed.HARBOR_GROUP]
    return dict(sorted(kinds.items(), key=lambda item: groups.index(item[1].group)))


def has(name: str) -> bool:
    return bool(installed.lookup(name) or saved.kinds(name))


def find(name: str) -> AgentKind:
    if kind := installed.lookup(name) or saved.kinds(name).get(name):
        return kind
    close = get_close_matches(name[:100].lower(), agents())
    hint = f"Did you mean {' or '.join(close)}? " if close else ""
    raise InputError(f"There is no agent {name!r}. {hint}`evalsite agent list` shows them all.")


def needs(agent: str, model: str, options: Mapping[str, Any], job_variables: Mapping[str, str]) -> list[list[str]]:
    """What a worker needs for the agent and its model: one variable of each list."""
    kind, own = find(agent), saved.recorded(agent, options).get("saved_agent", {}).get("variables", {})
    unset = [text for name, text in own.items() if name not in job_variables]
    wanted = [[name] for name in variables.required_names(unset)]
    # Many of Harbor's agents have a login of their own, such as CLAUDE_CODE_OAUTH_TOKEN.
    has_login = kind.group == installed.HARBOR_GROUP and any(map(is_secret_name, job_variables))
    needs_provider_key = kind.model == "required" and not has_login and "api_base" not in options
    return wanted + endpoints.key_needs(model, [*own, *job_variables], needs_provider_key)


def recorded(agent: str, model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """What an entry's names stand for at this moment. It goes into an attempt's configuration."""
    return saved.recorded(agent, options) | endpoints.recorded(model)


def refusal(agent: str, model: str, options: Mapping[str, object]) -> str:
    """Why an entry, perhaps an imported one, cannot run here, or an empty string."""
    try:
        kind = find(agent)
        kind.parse_options(options)
    except InputError as error:
        return str(error)
    return f"{agent} needs a model, and none was recorded." if kind.model == "required" and not model else ""


def is_free(agent: str) -> bool:
    """An agent that can call no model costs nothing. Any other's cost is unknown until it is reported."""
    return (kind := installed.lookup(agent)) is not None and kind.model == "none"
