"""Works out where a model is served, with which key and at what price, for every kind of agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from trials.core import prices, providers
from trials.core.masking import is_secret_name
from trials.core.records import Usage

# A server of one's own often takes any key, but clients will not call without one.
_NO_KEY = "none"
_BEARER_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN")
_PUBLIC_HOSTS = {
    "anthropic": "api.anthropic.com",
    "deepseek": "api.deepseek.com",
    "gemini": "generativelanguage.googleapis.com",
    "google": "generativelanguage.googleapis.com",
    "groq": "api.groq.com",
    "mistral": "api.mistral.ai",
    "openai": "api.openai.com",
    "openrouter": "openrouter.ai",
    "xai": "api.x.ai",
}


@dataclass(frozen=True)
class ModelService:
    model: str = ""  # PROVIDER/MODEL. For a saved endpoint, the provider is the one whose API it speaks.
    base_url: str = ""
    key: str = field(default="", repr=False)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # Only this provider's variables.
    price: prices.Rates | None = None
    key_is_bearer: bool = False  # The key goes into Authorization, and not into the provider's usual header.

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0]

    @property
    def bare_model(self) -> str:
        return self.model.partition("/")[2]

    @property
    def host(self) -> str:
        address = self.base_url or self.variables.get(f"{self.provider.upper()}_HOST", "")
        return host_of(address) or _PUBLIC_HOSTS.get(self.provider, "")

    @property
    def on_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1", "0.0.0.0")

    def priced(self, usage: Usage, cache_writes: int = 0) -> Usage:
        """A saved price comes first, then the agent's own figure, then litellm's price. A figure of 0 is unknown."""
        rates = self.price or (None if usage.cost_usd else prices.listed(self.model))
        if not rates or usage.input_tokens is None:
            return replace(usage, cost_usd=usage.cost_usd or None)
        return replace(usage, cost_usd=prices.cost_at(rates, usage, cache_writes))


def host_of(address: str) -> str:
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def resolve(
    model: str, saved: Mapping[str, Any], api_base: str | None, given: Mapping[str, str], keys: Mapping[str, str]
) -> ModelService:
    """`saved` holds the endpoint and the price. The job's variables, `given`, override the worker's `keys`."""
    if not model:
        return ModelService()
    endpoint = saved.get("endpoint") or {}
    if endpoint.get("api"):
        model = f"{endpoint['api']}/{model.partition('/')[2]}"
    # A saved address gets the key that was saved for it, and never the provider's own.
    sources = () if endpoint.get("base_url") else (keys, given)
    found = {name: source[name] for source in sources for name in providers.variables(model) if name in source}

    def first(names: list[str]) -> str:
        return next((source[name] for source in reversed(sources) for name in names if name in source), "")

    key_names = [name for name in providers.variables(model) if is_secret_name(name)]
    url_names = providers.endpoint_variables(model)
    own_url = api_base or endpoint.get("base_url", "")
    if model.startswith("anthropic/"):
        own_url = own_url.rstrip("/").removesuffix("/v1")  # Anthropic's clients add /v1 themselves.
    base_url = own_url or first(url_names)
    key = {**keys, **given}.get(endpoint.get("key_variable", "")) or first(key_names) or (_NO_KEY if base_url else "")
    if key and key not in found.values():
        name = endpoint["key_variable"] if endpoint.get("key_variable") in key_names else key_names[0]
        found = {other: value for other, value in found.items() if other not in key_names} | {name: key}
    holders = [name for name in key_names if found.get(name) == key]
    is_bearer = bool(holders) and all(name in _BEARER_VARIABLES for name in holders)
    if base_url:
        found |= dict.fromkeys(url_names, base_url)
    return ModelService(model, base_url, key, found, saved.get("price"), is_bearer)
