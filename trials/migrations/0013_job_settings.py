from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("trials", "0012_optional_compose_variables")]
    operations = [migrations.RenameField("job", "selection", "settings")]
