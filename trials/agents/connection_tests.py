"""Asks a worker to call a model once, since the web process may have neither the key nor the route."""

from django.db.models import QuerySet

from trials import operations
from trials.agents import endpoints
from trials.core import providers
from trials.core.errors import InputError
from trials.core.variables import missing
from trials.models import Operation, Worker


def request(model: str) -> Operation:
    """Refuses at once what no running worker could do."""
    if not (workers := list(Worker.objects.serving())):
        raise InputError("A worker makes the call, and none is running. Start `evalsite serve` or `evalsite worker`.")
    return _create(
        model, [worker.variables for worker in workers], "No worker has {}. Set it, and start the worker again."
    )


def request_here(model: str, host: str, variables: list[str]) -> Operation:
    """For a caller that makes the call itself."""
    return _create(model, [variables], "{} is not set.", worker=host)


def _create(model: str, variable_sets: list[list[str]], complaint: str, worker: str = "") -> Operation:
    model = providers.model_name(model)
    endpoints.check_provider(model)
    needs = endpoints.key_needs(model)
    if lacking := min((missing(needs, names, {}) for names in variable_sets), key=len):
        raise InputError(complaint.format(lacking[0]))
    return operations.create(Operation.Kind.CONNECTION_TEST, model, worker=worker)


def waiting() -> QuerySet[Operation]:
    return operations.of_kind(Operation.Kind.CONNECTION_TEST).filter(worker="", finished_at=None)


def take(test: Operation, worker: str) -> bool:
    return bool(waiting().filter(pk=test.pk).update(worker=worker))
