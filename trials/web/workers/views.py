from django.contrib import messages
from django.db.models import Count, Exists, OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponseBase

from trials.core.errors import InputError
from trials.core.outcomes import Outcome
from trials.events import activity
from trials.models import Attempt, Worker
from trials.web.common.actions import action
from trials.web.common.base_tables import table_page
from trials.web.common.live import every, live
from trials.web.workers.tables import WorkerTable


@live(lambda: every(2))
def workers(request: HttpRequest) -> HttpResponseBase:
    running = Attempt.objects.filter(worker=OuterRef("pk"), outcome=Outcome.RUNNING).order_by().values("worker")
    rows = Worker.objects.annotate(
        running=Coalesce(Subquery(running.annotate(count=Count("pk")).values("count")), 0),
        is_live=Exists(Worker.objects.live().filter(pk=OuterRef("pk"))),
    )
    table = WorkerTable(rows.order_by("-is_live", "-pk"))
    with_images = [worker for worker in Worker.objects.live().order_by("pk") if worker.images]
    return table_page(request, "workers/workers.html", {"table": table, "with_images": with_images}, 20)


@action
def prune(request: HttpRequest, pk: int) -> None:
    if not Worker.objects.live().filter(pk=pk).update(prune_requested=True):
        raise InputError("That worker is no longer running.")
    activity.record("pruned", f"the old images of worker {Worker.objects.get(pk=pk)}")
    messages.success(request, "The worker will remove its old images in a moment.")
