"""Asks a worker to call a model once, and keeps what it found."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from trials.agents import endpoints
from trials.core import providers
from trials.core.errors import InputError
from trials.models import ConnectionTest, Worker
from trials.models.workers import missing_variables

# Past this, the worker that took it, or could have, is gone.
PATIENCE = timedelta(minutes=3)
_KEPT = 50


def request(model: str) -> ConnectionTest:
    """Refuses at once what no running worker could do."""
    if not (workers := list(Worker.objects.serving())):
        raise InputError("A worker makes the call, and none is running. Start `evalsite serve` or `evalsite worker`.")
    return _create(
        model, [worker.variables for worker in workers], "No worker has {}. Set it, and start the worker again."
    )


def request_here(model: str, host: str, variables: list[str]) -> ConnectionTest:
    """For a caller that makes the call itself."""
    return _create(model, [variables], "{} is not set.", worker=host)


def _create(model: str, variable_sets: list[list[str]], complaint: str, worker: str = "") -> ConnectionTest:
    model = providers.model_name(model)
    endpoints.check_provider(model)
    needs = endpoints.key_needs(model)
    if lacking := min((missing_variables(needs, names) for names in variable_sets), key=len):
        raise InputError(complaint.format(lacking[0]))
    test = ConnectionTest.objects.create(model=model, needs=needs, worker=worker)
    ConnectionTest.objects.filter(pk__lte=test.pk - _KEPT).delete()
    return test


def waiting() -> QuerySet[ConnectionTest]:
    return ConnectionTest.objects.filter(worker="", requested_at__gte=timezone.now() - PATIENCE)


def take(test: ConnectionTest, worker: str) -> bool:
    return bool(waiting().filter(pk=test.pk).update(worker=worker))


def finish(test: ConnectionTest, succeeded: bool, message: str) -> None:
    ConnectionTest.objects.filter(pk=test.pk).update(succeeded=succeeded, message=message)


def is_abandoned(test: ConnectionTest) -> bool:
    return test.succeeded is None and timezone.now() - test.requested_at > PATIENCE
