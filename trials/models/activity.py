from django.db import models
from django.urls import reverse
from django.utils import timezone


class Activity(models.Model):
    """One thing that a person did. All of it is text, so it outlives the user and the job that it names."""

    at = models.DateTimeField(default=timezone.now)
    by = models.CharField(max_length=150)
    via = models.TextField()  # It is the browser, the command line, or the name of an API token.
    action = models.CharField(max_length=30)
    subject = models.TextField()
    detail = models.TextField(blank=True)
    route = models.CharField(max_length=30, blank=True)  # This route leads to the subject's page.
    subject_id = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.by} {self.action} {self.subject}"

    @property
    def address(self) -> str:
        """Worked out late: to reverse a route, a command would have to import every page."""
        return reverse(self.route, args=[self.subject_id]) if self.route else ""
