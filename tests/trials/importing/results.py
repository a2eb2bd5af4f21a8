"""What an import left."""

import csv
import io

from django.apps import apps
from django.core.management import call_command


def everything():
    return {model: list(model.objects.order_by("pk").values()) for model in apps.get_app_config("trials").get_models()}


def leaderboard(*arguments):
    call_command("export", "leaderboard", *arguments, stdout=(out := io.StringIO()))
    return list(csv.DictReader(out.getvalue().splitlines()))
