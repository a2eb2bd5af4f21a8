from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect

from trials.jobs.launch import launching
from trials.jobs.status import waiting
from trials.jobs.status.progress import progress_of
from trials.models import Job, Trial
from trials.web.common.actions import action
from trials.web.common.base_tables import table_page
from trials.web.common.live import every, jobs_stamp, live
from trials.web.jobs.tables import JobTable

_RUNNING_SHOWN = 8
_RECENT_SHOWN = 10


@live(lambda: f"{jobs_stamp()}-{every(5)}")
def home(request: HttpRequest) -> HttpResponseBase:
    unfinished = progress_of(Job.objects.filter(finished_at=None).defer("lock")[:_RUNNING_SHOWN]).values()
    context = {
        "has_jobs": Job.objects.exists(),
        "unfinished": [(progress, waiting.waits(progress.job)) for progress in unfinished],
        "visible_trials": Trial.objects.filter(job__in=Job.objects.filter(hidden=False)),
        "table": JobTable(Job.objects.all()),
    }
    return table_page(request, "home/home.html", context, _RECENT_SHOWN)


@action
def starter(request: HttpRequest) -> HttpResponse:
    return redirect(launching.launch_starter(request.user.get_username()))
