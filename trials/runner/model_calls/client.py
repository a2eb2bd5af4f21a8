"""Calls a model through litellm, and retries briefly."""

import os
import random
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from trials.core import providers
from trials.core.faults.provider_faults import ProviderFault
from trials.core.outcomes import Reason
from trials.core.records import Usage
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault, OutOfTime, interruptible
from trials.runner.model_calls import reasoning
from trials.runner.model_calls.call_failure import NO_ANSWER_IN_TIME, CallFailed, Exchange
from trials.runner.model_calls.call_log import CallLog
from trials.runner.model_calls.reply_usage import cache_writes, stated_cost
from trials.runner.model_calls.service import ModelService

TRIES = 4
CALL_TIMEOUT_SEC = 600
LONGEST_RETRY_AFTER_SEC = 120
_import_lock = threading.Lock()


def load_litellm() -> ModuleType:
    """Late, since it takes seconds and 240 MB; and set to fetch nothing, and to read no stray .env file."""
    with _import_lock:
        for name in ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"):
            os.environ.setdefault(name, "True")
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        import litellm

        litellm.telemetry, litellm.suppress_debug_info = False, True
        module: ModuleType = litellm
        return module


@dataclass(frozen=True)
class Reply:
    message: Any
    usage: Usage
    seconds: float
    cut_short: ProviderFault | None  # why it is no finished answer, as at the token limit


class ContextFull(Exception):
    pass


def call_once(
    service: ModelService, messages: list[Any], timeout_sec: float, first_call: bool, parameters: Mapping[str, Any]
) -> Reply:
    """Raises CallFailed. litellm keeps a client, with its connections, for each `timeout_sec` that it has seen."""
    exchange, start = Exchange(first_call), time.monotonic()
    try:
        response = load_litellm().completion(
            model=providers.litellm_name(service.model),
            messages=[reasoning.sent_back(message, service.provider) for message in messages],
            timeout=timeout_sec,
            max_retries=0,
            logger_fn=exchange.note,
            **parameters,
            **_credentials(service),
        )
    except Exception as error:
        raise exchange.failure(error) from None
    cut_short = exchange.check_reply()
    if not response.choices:
        raise CallFailed(cut_short or ProviderFault(Reason.SERVER_ERROR, "The answer holds no message.", 200))
    return Reply(response.choices[0].message, _usage_of(service, response), time.monotonic() - start, cut_short)


def _credentials(service: ModelService) -> dict[str, Any]:
    given: dict[str, Any] = {"api_base": service.base_url, "api_key": service.key}
    if service.key_is_bearer and service.provider == "azure":
        given["azure_ad_token"] = given.pop("api_key")
    elif service.key_is_bearer:
        given["client"] = _bearer_client()
    return {name: value for name, value in given.items() if value}


@cache
def _bearer_client() -> Any:
    """litellm takes Anthropic's bearer token only from the process's environment, which all attempts share."""
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    def as_bearer(request: Any) -> Any:
        if token := request.headers.pop("x-api-key", None):
            request.headers["authorization"] = f"Bearer {token}"
        return request

    handler = HTTPHandler()
    handler.client.auth = as_bearer
    return handler


def _usage_of(service: ModelService, response: Any) -> Usage:
    tokens = getattr(response, "usage", None)
    if not tokens or not tokens.total_tokens:
        return Usage()
    if not (cost := stated_cost(response)):
        with suppress(Exception):  # litellm raises a plain one for a model that it has no price for
            cost = sum(load_litellm().cost_per_token(providers.litellm_name(service.model), usage_object=tokens))
    cached = getattr(tokens.prompt_tokens_details, "cached_tokens", None)
    return service.priced(Usage(tokens.prompt_tokens, cached, tokens.completion_tokens, cost), cache_writes(response))


class ModelClient:
    """For one run of an agent."""

    def __init__(self, work: Assignment, deadline: Deadline) -> None:
        self._work, self._deadline, self._service = work, deadline, work.agent_config.service
        self.log = CallLog(work.recorder)

    def complete(self, messages: list[dict[str, Any]], parameters: Mapping[str, Any]) -> Reply:
        """Raises a Fault when the service fails or refuses, ContextFull, or OutOfTime."""

        def call() -> Reply:
            timeout_sec = min(CALL_TIMEOUT_SEC, self._deadline.seconds + 5)
            return call_once(self._service, messages, timeout_sec, not self.log.has_reply, parameters)

        for tries_left in reversed(range(TRIES)):
            start = time.monotonic()
            try:
                reply = interruptible(call, self._work.stop, self._deadline)
            except OutOfTime:
                self.log.add_failure(time.monotonic() - start, ProviderFault(Reason.SERVER_ERROR, NO_ANSWER_IN_TIME))
                raise
            except CallFailed as failed:
                fault = failed.fault
                self.log.add_failure(time.monotonic() - start, fault)
                if fault.reason is Reason.AGENT_LIMIT:
                    raise ContextFull(fault.line) from None
                may_pass = fault.reason is Reason.SERVER_ERROR and failed.retry_after <= LONGEST_RETRY_AFTER_SEC
                if not may_pass or not tries_left:
                    raise Fault(fault.reason, self.log.failures(), fault.status) from None
                self._wait(max(failed.retry_after, self._backoff(TRIES - 1 - tries_left)))
            else:
                self.log.add_reply(reply.seconds, reply.cut_short)
                return reply
        raise AssertionError("the last try returns or raises")

    def _backoff(self, failures: int) -> float:
        # Spread out, so that trials that failed together do not all come back together.
        return self._work.backoff_sec / 10 * 2.0**failures * random.uniform(1, 1.5)

    def _wait(self, seconds: float) -> None:
        self._work.recorder.say(f"Trying again in {seconds:.1f} s")
        seconds = min(seconds, self._deadline.left)
        self._work.stop.sleep(seconds)
        self.log.seconds_lost += seconds
        if self._deadline.passed:
            raise OutOfTime
