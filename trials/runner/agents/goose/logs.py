"""Faults that Goose writes only to its own log files, and not to its stream."""

import json
import re
from contextlib import suppress

from trials.core.faults.agent_endings import GOOSE_SHIM_FAILED, fault_in_goose_notice
from trials.core.faults.provider_faults import ProviderFault, classify
from trials.core.outcomes import Reason
from trials.runner.control import Deadline
from trials.runner.sandbox import ROOT, Command, Sandbox

_READ_SEC = 30
_COUNTED_TOKENS = re.compile(r'"(?:input|output)_tokens":[1-9]')


class GooseLogs:
    def __init__(self, sandbox: Sandbox, home: str) -> None:
        self._sandbox, self._folder = sandbox, f"{home}/state/logs"

    def shim_fault(self) -> ProviderFault | None:
        """When the shim's call fails, Goose takes the reply for one without a tool call, and ends the run."""
        start = f'"level":"WARN","fields":{{"message":"{GOOSE_SHIM_FAILED}'
        line = self._read(f"grep -rhF '{start}' {self._folder}/cli | tail -n 1")
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return fault_in_goose_notice(json.loads(line)["fields"]["message"])
        return None

    def empty_reply_fault(self) -> ProviderFault | None:
        """Goose reads an error inside an HTTP 200 as an empty reply. One that a model really gave has token counts."""
        if _COUNTED_TOKENS.search(self._last_answer()):
            return None
        return ProviderFault(Reason.SERVER_ERROR, "The service's answers held no reply, and counted no tokens.")

    def broken_stream_fault(self) -> ProviderFault | None:
        """Goose takes a stream that breaks off for a finished reply. The token counts come last, so it lacks them."""
        is_broken = '"output_tokens":null' in self._last_answer()
        return ProviderFault(Reason.SERVER_ERROR, "The service's last reply broke off.") if is_broken else None

    def first_call_fault(self) -> ProviderFault | None:
        """Goose takes a `max_tokens` that does not fit for a full context."""
        answer = self._last_answer()
        is_refusal = answer.startswith('{"error"') and classify(200, answer, first_call=True) is Reason.PROVIDER_REFUSED
        return ProviderFault(Reason.PROVIDER_REFUSED, answer, 400) if is_refusal else None

    def _last_answer(self) -> str:
        """The latest call's file has the request on its first line."""
        return self._read(f"tail -n +2 {self._folder}/llm_request.0.jsonl | tail -n 1")[:1000]

    def _read(self, line: str) -> str:
        return self._sandbox.run(Command(f"{{ {line}; }} 2>/dev/null", ROOT), Deadline(_READ_SEC)).output.strip()
