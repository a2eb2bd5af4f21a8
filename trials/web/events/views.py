"""The page that lists the webhooks and hooks, and each event's delivery to them."""

import django_tables2 as tables
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase

from trials.core.errors import InputError
from trials.core.figures import counted
from trials.events import activity, outbox, targets
from trials.models import Delivery
from trials.web.common.actions import action
from trials.web.common.base_tables import MINOR_FIGURE, BaseTable, table_page
from trials.web.common.columns import ExportOnly, When
from trials.web.common.live import every, live
from trials.web.common.markup import outcome_label

_STATE_CLASSES = {"delivered": "passed", "waiting": "pending", "given up": "error"}


class DeliveryTable(BaseTable):
    csv_name = "deliveries"

    kind = tables.Column("Event", attrs={"td": {"class": "mono"}})
    target = tables.Column("To", attrs={"cell": {"class": "minor wraps"}})
    state = tables.Column(orderable=False)
    tries = tables.Column(attrs=MINOR_FIGURE)
    failure = tables.Column("Latest failure", attrs={"td": {"class": "lines wraps"}})
    created_at = When("Happened", attrs=MINOR_FIGURE)
    body = ExportOnly()

    class Meta:
        empty_text = "No event yet."

    def render_target(self, value: str) -> str:
        return next((str(target) for target in targets.configured() if target.key == value), "No longer set")

    def render_state(self, value: str) -> str:
        return outcome_label(_STATE_CLASSES[value], value.capitalize())


@live(lambda: every(2))
def events(request: HttpRequest) -> HttpResponseBase:
    context = {
        "targets": [str(target) for target in targets.configured()],
        "kinds": [kind for kind in outbox.KINDS if outbox.wanted(kind)],
        "has_webhooks": bool(settings.WEBHOOK_URLS),
        "secret": "" if settings.WEBHOOK_SECRET else targets.generated_secret(),
        "has_failures": Delivery.objects.exclude(failure="").exists(),
        "table": DeliveryTable(Delivery.objects.order_by("-pk")),
    }
    return table_page(request, "events/events.html", context)


@action
def send_test(request: HttpRequest) -> None:
    if not targets.configured():
        raise InputError("No webhook or hook is set.")
    outbox.test_event(request.user.get_username())
    activity.record("sent", "a test event")


@action
def send_again(request: HttpRequest) -> None:
    events = counted(outbox.send_again(), "event")
    activity.record("sent again", events)
    messages.success(request, f"{events} will be sent again.")
