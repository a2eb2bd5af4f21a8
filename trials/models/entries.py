import hashlib
import json
from typing import Any

from django.db import models


class Entry(models.Model):
    """What is compared: an agent, a model, and all else that can move their score."""

    agent = models.CharField(max_length=200)
    model = models.CharField(max_length=300, blank=True)
    options = models.JSONField(default=dict)
    variables = models.JSONField(default=dict)  # for the agent, without keys
    overrides = models.JSONField(default=dict)  # timeouts and limits that differ from the tasks' own
    identity = models.CharField(max_length=64, unique=True)
    label = models.CharField(max_length=300, blank=True)  # a name that a person gave it
    merged_into = models.ForeignKey("self", models.SET_NULL, null=True, related_name="aliases")

    def __str__(self) -> str:
        if self.label:
            return self.label
        name = f"{self.agent} · {self.model}" if self.model else self.agent
        options = ", ".join(f"{option}={value}" for option, value in sorted(self.options.items()))
        return f"{name} ({options})" if options else name

    @classmethod
    def of(
        cls,
        agent: str,
        model: str = "",
        options: dict[str, Any] | None = None,
        *,
        variables: dict[str, str] | None = None,
        overrides: dict[str, float] | None = None,
    ) -> "Entry":
        fields: dict[str, Any] = {"agent": agent, "model": model, "options": options or {}}
        fields |= {name: value for name, value in {"variables": variables, "overrides": overrides}.items() if value}
        identity = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        return cls.objects.get_or_create(identity=identity, defaults=fields)[0]

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0] if "/" in self.model else ""
