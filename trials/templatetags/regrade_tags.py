from typing import Any

from django import template

from trials.models import Attempt, Job, RegradedAttempt
from trials.regrading import snapshots
from trials.regrading.progress import RegradeProgress

register = template.Library()


@register.inclusion_tag("regrades/job_panel.html")
def job_regrades(job: Job) -> dict[str, Any]:
    latest = job.regrades.last()
    return {
        "job": job,
        "progress": latest and RegradeProgress(latest),
        "disk": job.snapshots and snapshots.kept(snapshots.of(job)),
    }


@register.inclusion_tag("regrades/trial_panel.html")
def attempt_regrades(attempt: Attempt) -> dict[str, Any]:
    return {"turn": attempt.regrades.filter(state=RegradedAttempt.State.APPLIED).select_related("task__regrade").last()}
