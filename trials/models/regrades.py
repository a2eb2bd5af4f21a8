from django.db import models
from django.urls import reverse
from django.utils import timezone

from trials.models.attempts import Attempt
from trials.models.datasets import Task
from trials.models.jobs import Job
from trials.models.workers import Worker


class Snapshot(models.Model):
    """What an agent had left when the tests of one step began: an image of its container, in one engine."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="snapshots")
    step = models.CharField(max_length=200, blank=True)
    image = models.CharField(max_length=200, db_index=True)
    engine = models.CharField(max_length=300, db_index=True)  # It matches `Worker.engine`.
    size = models.BigIntegerField(default=0)  # The bytes that it adds to the task's image.
    running = models.JSONField(default=list)  # These processes and sidecars ran then, and no image holds them.
    created_at = models.DateTimeField(default=timezone.now)
    gone_because = models.TextField(blank=True)  # It is set before the image is removed, or if none was made.
    in_engine = models.BooleanField(default=True)

    def __str__(self) -> str:
        return self.image


class Regrade(models.Model):
    """One request to grade a job's trials again."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="regrades")
    by = models.CharField(max_length=150, blank=True)
    files_only = models.BooleanField(default=False)  # A person said that the tests need no running process.
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"regrade {self.pk} of {self.job}"

    def get_absolute_url(self) -> str:
        return reverse("regrade", args=[self.pk])


class RegradedTask(models.Model):
    """A job's trials of one task change tests all at once or not at all, so that they always compare."""

    class State(models.TextChoices):
        WAITING = "waiting"
        APPLIED = "applied"
        LEFT = "left"

    regrade = models.ForeignKey(Regrade, models.CASCADE, related_name="tasks")
    old = models.ForeignKey(Task, models.PROTECT, related_name="+")
    new = models.ForeignKey(Task, models.PROTECT, related_name="+")
    needs = models.JSONField(default=list)  # See `Lane.needs`.
    state = models.CharField(max_length=10, default=State.WAITING.value)
    left_because = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.old.name


class RegradedAttempt(models.Model):
    """One attempt's turn at the new tests. Its verdict waits here until its task's are all in."""

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        GRADED = "graded"
        UNJUDGED = "unjudged"  # The tests could not be given what they need.
        APPLIED = "applied"
        DROPPED = "dropped"

    task = models.ForeignKey(RegradedTask, models.CASCADE, related_name="attempts")
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="regrades")
    engine = models.CharField(max_length=300, blank=True)  # It holds the snapshots. If it is empty, any will do.
    state = models.CharField(max_length=10, default=State.PENDING.value, db_index=True)
    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, related_name="+")
    tries = models.PositiveIntegerField(default=0)
    faults = models.PositiveIntegerField(default=0)
    not_before = models.DateTimeField(default=timezone.now)

    former_outcome = models.CharField(max_length=10)
    former_reason = models.CharField(max_length=30, blank=True)
    former_reward = models.FloatField(null=True)
    former_evidence = models.TextField(blank=True)
    former_suspect = models.TextField(blank=True)
    outcome = models.CharField(max_length=10, blank=True)
    reward = models.FloatField(null=True)
    verdict = models.JSONField(default=dict)  # It holds a `trials.core.records.Verdict`.
    log = models.TextField(blank=True)  # Only the start and the end are kept.

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.former_outcome} → {self.outcome or self.state}"
