"""Finds out what the server really answered to a call through litellm.

litellm makes up a status where no server sent one, and passes some failed replies off as finished ones. So the answer
is read from its logging hook, and from the causes of its exception. The Harbor bridge imports this module, so it uses
only the standard library.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from trials.core.errors import causes
from trials.core.faults.provider_faults import MESSAGE_CHARS, ProviderFault, classify, fault_in_message, fault_in_reply
from trials.core.outcomes import RULES, Reason

NO_ANSWER_IN_TIME = ProviderFault(Reason.SERVER_ERROR, "No answer before the agent's time limit")
_NOT_A_REPLY = "The answer is not a model's reply. Is the address that of the API?"


class CallFailed(Exception):
    def __init__(self, fault: ProviderFault, retry_after: float = 0) -> None:
        super().__init__(fault.line)
        self.fault, self.retry_after = fault, retry_after


class Exchange:
    """Watches one call. Pass its `note` method to litellm as `logger_fn`."""

    def __init__(self, first_call: bool) -> None:
        self._first_call = first_call
        self._was_sent = False
        self._body: dict[str, Any] | None = None

    def note(self, details: Mapping[str, Any]) -> None:
        self._was_sent = True
        if details.get("log_event_type") == "post_api_call" and self._body is None:
            body = details.get("original_response")
            with suppress(ValueError, RecursionError):
                body = json.loads(body) if isinstance(body, str) else body
            self._body = body if isinstance(body, dict) else None

    def check_reply(self) -> ProviderFault | None:
        """Raises CallFailed if the service failed. For a reply that was cut short but is usable, returns the cause."""
        fault = fault_in_reply(self._body, self._first_call)
        if fault and RULES[fault.reason].outcome:
            raise CallFailed(fault)
        return fault

    def failure(self, error: Exception) -> CallFailed:
        chain = causes(error)
        message = " ".join(str(error).split())[:MESSAGE_CHARS] or type(error).__name__
        if dropped := [cause for cause in chain if _is_transport_error(cause)]:
            cause = str(dropped[-1]) if str(dropped[-1]) not in message else ""
            return CallFailed(ProviderFault(Reason.SERVER_ERROR, f"{message} {cause}".strip()))
        if answer := _real_answer(chain):
            # litellm's message leaves out the body's error code.
            reason = classify(answer.status_code, f"{message} {_text_of(answer)}", self._first_call)
            retry_after = _retry_after(answer.headers.get("retry-after", ""))
            return CallFailed(ProviderFault(reason, message, answer.status_code), retry_after)
        if fault := fault_in_reply(self._body, self._first_call):
            return CallFailed(fault)
        if self._body is not None or any(map(_is_unreadable_reply, chain)):
            return CallFailed(ProviderFault(Reason.SERVER_ERROR, _NOT_A_REPLY, 200))
        unexplained = Reason.SERVER_ERROR if self._was_sent else Reason.PROVIDER_REFUSED
        worded = fault_in_message(message)
        return CallFailed(ProviderFault(worded.reason if worded else unexplained, message))


def _real_answer(chain: list[BaseException]) -> Any:
    """The HTTP response that a server sent. One that litellm made up has no headers."""
    answers = (getattr(cause, "response", None) for cause in reversed(chain))
    return next((one for one in answers if hasattr(one, "status_code") and getattr(one, "headers", None)), None)


def _text_of(answer: Any) -> str:
    with suppress(RuntimeError):  # httpx raises this for a streamed body that was never read.
        return str(answer.text[:MESSAGE_CHARS])
    return ""


def _is_transport_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or (hasattr(error, "_request") and not hasattr(error, "response"))


def _is_unreadable_reply(error: BaseException) -> bool:
    return isinstance(error, json.JSONDecodeError) or "Empty or invalid response from LLM" in str(error)


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0
