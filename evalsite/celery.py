"""The Celery app. Its messages only wake workers: what to run is always read from the database."""

from celery import Celery
from django.conf import settings

app = Celery("evalsite", include=["trials.worker.celery_tasks"], fixups=[])
app.conf.update(
    task_ignore_result=True,
    task_publish_retry=False,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)
if settings.CELERY_BROKER_URL:
    app.conf.update(
        broker_url=settings.CELERY_BROKER_URL,
        # Sending must never hold up a page or a heartbeat, and a consumer comes back soon after the broker does.
        broker_transport_options={"max_retries": 0, "socket_timeout": 2, "socket_connect_timeout": 2},
    )
else:
    app.conf.update(
        broker_url="filesystem://localhost",
        broker_transport="evalsite.backends.broker:Transport",
        broker_transport_options={"folder": str(settings.HOME / "broker"), "polling_interval": 0.05},
    )
app.set_default()
