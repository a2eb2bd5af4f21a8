from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("trials", "0001_initial")]

    operations = [
        migrations.AddField("entry", "overrides", models.JSONField(default=dict)),
        migrations.AddField("entry", "variables", models.JSONField(default=dict)),
        migrations.AddField("entry", "pins", models.JSONField(default=dict)),
        migrations.AddField("entry", "number", models.PositiveIntegerField(default=1)),
        migrations.RenameField("job", "selection", "settings"),
        migrations.AddField("job", "ends_cancelled", models.BooleanField(default=False)),
        migrations.AddField("job", "missing_trials", models.PositiveIntegerField(default=0)),
        migrations.AddField("job", "undated", models.BooleanField(default=False)),
        migrations.AddField("lane", "missing_trials", models.PositiveIntegerField(default=0)),
        migrations.AddField("lane", "pinned", models.BooleanField(default=True)),
        migrations.AddField("task", "folder", models.TextField(blank=True)),
        migrations.AddField("task", "checksum", models.CharField(blank=True, max_length=100)),
        migrations.RemoveConstraint("task", "one_row_per_content"),
        migrations.AddConstraint(
            "task",
            models.UniqueConstraint(fields=("dataset", "name", "digest", "checksum"), name="one_row_per_content"),
        ),
        migrations.AddField("trial", "agent_started", models.BooleanField(default=False)),
        migrations.AddField(
            "trial",
            "merged_from",
            models.ForeignKey("trials.entry", models.PROTECT, db_index=False, null=True, related_name="merged_trials"),
        ),
        migrations.AddField("attempt", "interrupted", models.BooleanField(default=False)),
        migrations.AddField("attempt", "regrade_of", models.CharField(blank=True, db_index=True, max_length=300)),
        migrations.AddIndex(
            "attempt",
            models.Index(condition=models.Q(outcome="cancelled"), fields=["phase", "trial"], name="attempt_cancelled"),
        ),
        migrations.AddField("price", "cache_write_usd", models.FloatField(blank=True, null=True)),
        migrations.AddField("worker", "fingerprints", models.JSONField(default=dict)),
    ]
