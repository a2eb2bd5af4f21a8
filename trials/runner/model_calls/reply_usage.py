"""Reads the cost and the cache writes from litellm's reply. The Harbor bridge imports this module too."""

import math
from contextlib import suppress
from typing import Any


def stated_cost(response: Any) -> float | None:
    """What the service says that the call cost, as OpenRouter, xAI, Perplexity, DeepInfra and litellm's proxy do."""
    usage = getattr(response, "usage", None)
    cost = getattr(usage, "cost", None) or getattr(usage, "estimated_cost", None)
    headers = getattr(response, "_hidden_params", {}).get("additional_headers") or {}
    dollars = _dollars(cost.get("total_cost") if isinstance(cost, dict) else cost)
    # With a key of one's own, OpenRouter's `cost` is its fee alone.
    if getattr(usage, "is_byok", False) and isinstance(details := getattr(usage, "cost_details", None), dict):
        dollars += _dollars(details.get("upstream_inference_cost"))
    return dollars or _dollars(headers.get("llm_provider-x-litellm-response-cost")) or None


def cache_writes(response: Any) -> int:
    details = getattr(getattr(response, "usage", None), "prompt_tokens_details", None)
    count = getattr(details, "cache_creation_tokens", None) or getattr(details, "cache_write_tokens", None)
    return count if isinstance(count, int) and count > 0 else 0


def _dollars(figure: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(figure) < math.inf:
            return float(figure)
    return 0
