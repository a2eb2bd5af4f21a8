"""Makes the calls that "Test connection" asks for."""

import threading

from django.db import connection

from trials.agents import connection_tests, endpoints
from trials.core.outcomes import RULES, Reason
from trials.models import ConnectionTest, Worker
from trials.runner.agents import service
from trials.runner.agents.call_failure import CallFailed
from trials.runner.agents.model_client import call_once, load_litellm
from trials.worker.assignment import Keyring

_TIMEOUT_SEC = 60
_MAX_TOKENS = 16
_MESSAGES = [{"role": "user", "content": "Reply with the word OK."}]


def take_waiting(worker: Worker, keyring: Keyring) -> None:
    if worker.only_job_id:  # its keys were given for that job alone
        return
    for test in list(connection_tests.waiting()):
        if not worker.lacks(test.needs) and connection_tests.take(test, str(worker)):
            threading.Thread(target=_in_thread, args=[test, keyring], daemon=True).start()


def perform(test: ConnectionTest, keyring: Keyring) -> None:
    served = service.resolve(test.model, endpoints.recorded(test.model), None, {}, keyring.values)
    load_litellm()
    try:
        reply = call_once(served, _MESSAGES, _TIMEOUT_SEC, first_call=True, parameters={"max_tokens": _MAX_TOKENS})
    except CallFailed as failed:
        fault = failed.fault
        # What would be the model's own fault in a trial is a refusal of this one short request.
        title = RULES[fault.reason if RULES[fault.reason].outcome else Reason.PROVIDER_REFUSED].title
        status = f"HTTP {fault.status}" if fault.status else "no answer"
        succeeded, message = False, f"{title} ({status}): {fault.line}"
    else:
        succeeded, message = True, f"It answered in {reply.seconds:.1f} s."
        if reply.usage.cost_usd is None:
            message += " Its price is not known, so its cost will show as unknown."
    connection_tests.finish(test, succeeded, keyring.masker.text(message))


def _in_thread(test: ConnectionTest, keyring: Keyring) -> None:
    try:
        perform(test, keyring)
    finally:
        connection.close()
