import secrets

from django.contrib.auth.models import User
from django.contrib.sessions.base_session import AbstractBaseSession
from django.db import models
from django.urls import reverse
from django.utils import timezone

from evalsite.conf.roles import Role, role_of
from trials.models import Job


class UserSession(AbstractBaseSession):
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="sessions")


class LoginLink(models.Model):
    """A login link that has not been used yet."""

    user = models.ForeignKey(User, models.CASCADE, related_name="login_links")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"login link of {self.user}"


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True)
    role = models.PositiveSmallIntegerField(choices=Role.choices)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        constraints = [models.UniqueConstraint(fields=["user", "name"], name="one_token_per_name")]

    def __str__(self) -> str:
        return f"{self.name} of {self.user}"

    @property
    def role_now(self) -> Role:
        """A token never has a higher role than its user has now."""
        return min(Role(self.role), role_of(self.user))


class SharedLeaderboard(models.Model):
    """Whoever knows the key may see this one leaderboard."""

    key = models.CharField(max_length=64, unique=True, default=secrets.token_urlsafe)
    title = models.TextField()
    query = models.TextField()  # This is the leaderboard page's query string, which names its dataset version or jobs.
    by = models.CharField(max_length=150)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("shared-leaderboard", args=[self.key])


class LaunchKey(models.Model):
    """The idempotency key that a job was launched with."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    key = models.CharField(max_length=200)
    request_digest = models.CharField(max_length=64)
    job = models.OneToOneField(Job, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "key"], name="one_job_per_key")]

    def __str__(self) -> str:
        return self.key
