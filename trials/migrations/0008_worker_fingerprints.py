from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("trials", "0007_cache_write_price"),
    ]

    operations = [
        migrations.AddField(
            model_name="worker",
            name="fingerprints",
            field=models.JSONField(default=dict),
        ),
    ]
