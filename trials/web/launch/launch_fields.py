"""The fields that an agent adds to the launch form."""

import json
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from django import forms

from trials.agents import catalog, installed
from trials.agents.kinds import AgentKind, Option
from trials.core import agent_names, variables

OTHERS = "more_options"
_TYPED = {"autocomplete": "off", "spellcheck": "false"}


def agents_with(chosen: str | None) -> dict[str, AgentKind]:
    """A Python class is in no list, but may come from an earlier job or a job file."""
    agents = catalog.agents()
    return agents | {chosen: catalog.find(chosen)} if chosen and agent_names.is_import_path(chosen) else agents


def agent_choices(agents: Mapping[str, AgentKind]) -> list[tuple[str, list[tuple[str, str]]]]:
    grouped = groupby(agents.values(), lambda kind: kind.group)
    return [(group, [(kind.name, kind.name) for kind in kinds]) for group, kinds in grouped]


def field_for(option: Option) -> forms.CharField:
    default = "" if option.default is None else str(option.default)
    widget: forms.Widget = forms.TextInput({"placeholder": default, **_TYPED})
    if choices := ("True", "False") if option.kind is bool else option.choices:
        others = [(choice, choice) for choice in choices if choice != default]
        widget = forms.Select(choices=[("", default), *others])
    return forms.CharField(label=option.name, required=False, help_text=option.help, widget=widget)


def others_field() -> forms.CharField:
    widget = forms.Textarea({"rows": 4, **_TYPED})
    return forms.CharField(label="Other options", required=False, help_text="NAME=VALUE, one a line.", widget=widget)


def others_in(data: Mapping[str, Any]) -> dict[str, str]:
    return variables.parse_pairs(filter(str.strip, data.get(OTHERS, "").splitlines()), "option")


def others_as_text(agent: str, options: Mapping[str, Any]) -> str:
    listed = {option.name for option in kind.options} if (kind := installed.lookup(agent)) else options.keys()
    return "\n".join(f"{name}={json.dumps(value)}" for name, value in options.items() if name not in listed)
