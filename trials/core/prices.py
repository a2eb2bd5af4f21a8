"""What tokens cost, and litellm's lists of prices and providers. They are read as files: importing it takes seconds."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trials.core import providers
from trials.core.records import Usage

# US dollars per million tokens, under the names that a saved price has.
Rates = Mapping[str, Any]

# What Anthropic and others charge for a write to the cache, as a multiple of the price of input.
CACHE_WRITE_FACTOR = 1.25

_LISTED_AS = {
    "input_usd": "input_cost_per_token",
    "cached_usd": "cache_read_input_token_cost",
    "cache_write_usd": "cache_creation_input_token_cost",
    "output_usd": "output_cost_per_token",
}
RATE_NAMES = tuple(_LISTED_AS)


def cost_at(rates: Rates, usage: Usage, cache_writes: int = 0) -> float:
    """`cache_writes` are among the input tokens, as the cached ones are."""
    cached = usage.cached_tokens or 0
    plain = max((usage.input_tokens or 0) - cached - cache_writes, 0)
    cached_usd, write_usd = rates.get("cached_usd"), rates.get("cache_write_usd")
    millionths: float = (
        plain * rates["input_usd"]
        + cached * (rates["input_usd"] if cached_usd is None else cached_usd)
        + cache_writes * (rates["input_usd"] * CACHE_WRITE_FACTOR if write_usd is None else write_usd)
        + (usage.output_tokens or 0) * rates["output_usd"]
    )
    return millionths / 1e6


def listed(model: str) -> Rates | None:
    """litellm's price of PROVIDER/MODEL. It lists some providers' models without the provider."""
    provider, _, bare = (model := providers.litellm_name(model)).partition("/")
    if model in _price_list():
        return _price_list()[model][1]
    listed_provider, rates = _price_list().get(bare, ("", None))
    return rates if listed_provider.startswith(provider) else None


def litellm_knows(provider: str) -> bool:
    """It keeps no one list of its providers outside its code, so this errs on the side of yes."""
    return providers.litellm_name(f"{provider}/").removesuffix("/") in _providers()


@cache
def _price_list() -> dict[str, tuple[str, Rates]]:
    models = _read("model_prices_and_context_window_backup.json")
    found: dict[str, tuple[str, Rates]] = {}
    for name, row in models.items():
        about = models.get(row.get("alias_of"), row)
        # A price of 0 stands for one that it does not know.
        if about.get("input_cost_per_token") and "output_cost_per_token" in about:
            rates = {ours: about[its] * 1e6 for ours, its in _LISTED_AS.items() if about.get(its) is not None}
            found[name] = (about.get("litellm_provider", ""), rates)
    return found


@cache
def _providers() -> frozenset[str]:
    return frozenset(
        {
            *_read("provider_endpoints_support_backup.json")["providers"],
            *_read("llms/openai_like/providers.json"),
            *(folder.name for folder in (_package() / "llms").iterdir()),
            *(row.get("litellm_provider", "") for row in _read("model_prices_and_context_window_backup.json").values()),
            "sagemaker_nova",
            "vertex_ai_beta",
        }
    )


def _read(name: str) -> Any:
    return json.loads((_package() / name).read_bytes())


def _package() -> Path:
    spec = find_spec("litellm")
    assert spec
    return Path(str(spec.origin)).parent
