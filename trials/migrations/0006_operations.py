"""Makes imports, dataset loads and connection tests one table. Imports keep their ids, which the API shows."""

from typing import Any

from django.db import migrations, models


def gather_operations(apps: Any, editor: Any) -> None:
    operations = apps.get_model("trials", "Operation").objects
    for load in list(apps.get_model("trials", "Addition").objects.order_by("pk")):
        operations.create(
            kind="dataset_load",
            name=load.source,
            result={"version": load.version_id, "is_new": load.is_new} if load.version_id else {},
            failure=load.failure,
            created_at=load.seen_at,
            finished_at=load.seen_at if load.version_id or load.failure else None,
        )
    for test in list(apps.get_model("trials", "ConnectionTest").objects.order_by("pk")):
        operations.create(
            kind="connection_test",
            name=test.model,
            worker=test.worker,
            result={"message": test.message} if test.succeeded else {},
            failure="" if test.succeeded else test.message,
            created_at=test.requested_at,
            finished_at=None if test.succeeded is None else test.requested_at,
        )


class Migration(migrations.Migration):
    dependencies = [("trials", "0005_split_mixed_entries")]

    operations = [
        migrations.RenameModel("Upload", "Operation"),
        migrations.RenameField("operation", "report", "result"),
        migrations.RemoveField("operation", "seen_at"),
        migrations.AlterField("operation", "name", models.TextField()),
        migrations.AddField("operation", "worker", models.CharField(blank=True, max_length=300)),
        migrations.AddField(
            "operation",
            "kind",
            models.CharField(
                choices=[
                    ("import", "Import"),
                    ("dataset_load", "Dataset Load"),
                    ("connection_test", "Connection Test"),
                ],
                default="import",
                max_length=30,
            ),
            preserve_default=False,
        ),
        migrations.RunPython(gather_operations, migrations.RunPython.noop),
        migrations.DeleteModel("Addition"),
        migrations.DeleteModel("ConnectionTest"),
    ]
