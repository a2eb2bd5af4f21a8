from urllib.parse import parse_qs

import django.db.models.deletion
from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models


def revoke_orphaned_shares(apps: Apps, editor: object) -> None:
    """Deleting a user or a job revokes its shared links. This does so for those that are deleted already."""
    users, jobs = apps.get_model(settings.AUTH_USER_MODEL).objects, apps.get_model("trials", "Job").objects
    for share in apps.get_model("evalsite", "SharedLeaderboard").objects.all():
        job_is_gone = any(not jobs.filter(pk=pk).exists() for pk in parse_qs(share.query).get("job", []))
        if job_is_gone or not users.filter(username=share.by).exists():
            share.delete()


class Migration(migrations.Migration):
    dependencies = [
        ("evalsite", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="LoginLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="login_links",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UserSession",
            fields=[
                (
                    "session_key",
                    models.CharField(max_length=40, primary_key=True, serialize=False, verbose_name="session key"),
                ),
                ("session_data", models.TextField(verbose_name="session data")),
                ("expire_date", models.DateTimeField(db_index=True, verbose_name="expire date")),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sessions",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "session",
                "verbose_name_plural": "sessions",
                "abstract": False,
            },
        ),
        migrations.RunPython(revoke_orphaned_shares, migrations.RunPython.noop),
    ]
