"""Calls a model through litellm, and retries briefly."""

import os
import random
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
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
# Without these, litellm downloads its lists and reads any .env file that it finds.
LITELLM_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_import_mutex = threading.Lock()


def load_litellm() -> ModuleType:
    """Import litellm on first use, since that takes seconds and 240 MB."""
    with _import_mutex:
        for name, value in LITELLM_OFFLINE.items():
            os.environ.setdefault(name, value)
        import litellm

        litellm.telemetry, litellm.suppress_debug_info = False, True
        module: ModuleType = litellm
        return module


@dataclass(frozen=True)
class Reply:
    message: Any
    usage: Usage
    seconds: float
    cut_short: ProviderFault | None  # Set if the reply is unfinished, as at the token limit.


def call_once(
    service: ModelService, messages: list[Any], timeout_sec: float, first_call: bool, parameters: Mapping[str, Any]
) -> Reply:
    """Raises CallFailed. Use few values of `timeout_sec`, because litellm keeps a client open for each one."""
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
        with suppress(Exception):  # litellm raises a plain Exception for a model that has no price.
            cost = sum(load_litellm().cost_per_token(providers.litellm_name(service.model), usage_object=tokens))
    cached = getattr(tokens.prompt_tokens_details, "cached_tokens", None)
    return service.priced(Usage(tokens.prompt_tokens, cached, tokens.completion_tokens, cost), cache_writes(response))


class ModelClient:
    """Makes the model calls of one run of an agent, and adds each to `log`."""

    def __init__(self, work: Assignment, deadline: Deadline, log: CallLog) -> None:
        self._work, self._deadline, self._log = work, deadline, log

    def complete(self, messages: list[dict[str, Any]], parameters: Mapping[str, Any]) -> Reply:
        """Raises OutOfTime, or a Fault if the last try fails."""
        log, timeout_sec = self._log, min(CALL_TIMEOUT_SEC, self._deadline.seconds + 5)
        call = partial(call_once, self._work.agent_config.service, messages, timeout_sec, not log.has_reply, parameters)
        failures = 0
        while True:
            start = time.monotonic()
            try:
                reply = interruptible(call, self._work.stop, self._deadline)
            except OutOfTime:
                log.add_failure(time.monotonic() - start, NO_ANSWER_IN_TIME)
                raise
            except CallFailed as failed:
                fault, failures = failed.fault, failures + 1
                log.add_failure(time.monotonic() - start, fault)
                is_transient = fault.reason is Reason.SERVER_ERROR and failed.retry_after <= LONGEST_RETRY_AFTER_SEC
                if not is_transient or failures == TRIES:
                    raise Fault(fault.reason, log.failures(), fault.status) from None
                self._wait(failures, failed.retry_after)
            else:
                log.add_reply(reply.seconds, reply.cut_short)
                return reply

    def _wait(self, failures: int, retry_after: float) -> None:
        # The random factor keeps trials that failed together from all coming back together.
        seconds = max(retry_after, self._work.backoff_sec / 20 * 2.0**failures * random.uniform(1, 1.5))
        self._work.recorder.say(f"Trying again in {seconds:.1f} s")
        seconds = min(seconds, self._deadline.left)
        self._work.stop.sleep(seconds)
        self._log.seconds_lost += seconds
        if self._deadline.passed:
            raise OutOfTime
