from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("trials", "0004_interruptions_merges_and_checksums"),
    ]

    operations = [
        migrations.AddField(
            model_name="entry",
            name="number",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="entry",
            name="pins",
            field=models.JSONField(default=dict),
        ),
    ]
