from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase

from evalsite.accounts.views.forms import ActivityFilterForm
from evalsite.accounts.views.tables import ActivityTable
from leaderboards.views.common import explains_bad_input
from trials.models import Activity
from trials.web.common.base_tables import table_page


@explains_bad_input
def activity(request: HttpRequest) -> HttpResponseBase:
    wanted = ActivityFilterForm(request.GET).checked()
    exact = {column: wanted[column] for column in ("by", "action") if wanted[column]}
    words = Q(subject__icontains=wanted["q"]) | Q(detail__icontains=wanted["q"])
    table = ActivityTable(Activity.objects.filter(words, **exact))
    context = {"table": table, "wanted": wanted, "people": _values("by"), "actions": _values("action")}
    return table_page(request, "accounts/activity.html", context)


def _values(column: str) -> list[str]:
    return list(Activity.objects.order_by(column).values_list(column, flat=True).distinct())
