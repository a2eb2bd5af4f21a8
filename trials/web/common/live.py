"""Pages that keep themselves current. `static/evalsite/live.js` is the other half."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db.models import Count, Max, Q, Sum
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.template.response import TemplateResponse

from trials.models import Job

View = Callable[..., HttpResponseBase]


def live(stamp_of: Callable[..., str]) -> Callable[[View], View]:
    """`stamp_of` takes the view's URL arguments, is cheap, and returns another text whenever the page would differ."""

    def decorate(view: View) -> View:
        @wraps(view)
        def live_view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            stamp = stamp_of(**arguments)
            if request.headers.get("X-Live-Stamp") == stamp:
                return HttpResponse(status=204)
            response = view(request, **arguments)
            if isinstance(response, TemplateResponse):
                response.context_data = {**(response.context_data or {}), "live_stamp": stamp}
            return response

        return live_view

    return decorate


def every(seconds: int) -> str:
    """For what changes without a revision: clocks, workers and what is waiting."""
    return str(int(time.time() / seconds))


def jobs_stamp() -> str:
    jobs = Job.objects.aggregate(
        count=Count("pk"), last=Max("pk"), revisions=Sum("revision"), open=Count("pk", filter=Q(finished_at=None))
    )
    return "-".join(map(str, [*jobs.values(), every(3 if jobs["open"] else 30)]))
