"""The first release refused a task for any variable in its Compose file that was unset. Only keys are required now."""

from typing import Any

from django.db import migrations

from trials.core.masking import is_secret_name


def make_optional(apps: Any, editor: Any) -> None:
    tasks = apps.get_model("trials", "Task").objects
    for pk in list(tasks.exclude(digest="").values_list("pk", flat=True)):
        spec = tasks.get(pk=pk).spec
        verifiers = [part["verifier"] for part in (spec, *spec.get("steps", ())) if "verifier" in part]
        places = [spec.get("environment"), *(verifier["environment"] for verifier in verifiers)]
        files = [place["compose"] for place in places if place and place["compose"]]
        for compose in files:
            names = [text.strip("${:-}") for text in compose["reads"] if text != "${TEST_DIR}"]
            compose["reads"] = [f"${{{name}}}" if is_secret_name(name) else f"${{{name}:-}}" for name in names]
        if files:
            tasks.filter(pk=pk).update(spec=spec)


class Migration(migrations.Migration):
    dependencies = [("trials", "0011_operations")]

    operations = [migrations.RunPython(make_optional, migrations.RunPython.noop)]
