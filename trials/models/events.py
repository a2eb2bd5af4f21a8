from django.db import models
from django.utils import timezone


class Delivery(models.Model):
    """One event on its way to one webhook or hook."""

    target = models.CharField(max_length=64)  # It is a digest, because a webhook's URL often holds a key.
    kind = models.CharField(max_length=30)
    body = models.TextField()  # It is stored as it is signed, so that every try sends the same bytes.
    tries = models.PositiveIntegerField(default=0)
    next_try_at = models.DateTimeField(null=True, default=timezone.now)  # It is null once delivered or given up.
    delivered_at = models.DateTimeField(null=True)
    failure = models.TextField(blank=True)  # It says why the latest try failed.
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        indexes = [
            models.Index(fields=["target", "id"], condition=models.Q(next_try_at__isnull=False), name="delivery_queue")
        ]

    def __str__(self) -> str:
        return self.kind

    @property
    def state(self) -> str:
        return "delivered" if self.delivered_at else "waiting" if self.next_try_at else "given up"
