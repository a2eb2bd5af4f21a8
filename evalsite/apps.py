from importlib import import_module

from django.apps import AppConfig
from django.db.models.signals import post_delete


class EvalsiteConfig(AppConfig):
    name = "evalsite"

    def ready(self) -> None:
        # Makes our Celery app the default one, which is how the lower layers reach it.
        import_module("evalsite.celery")

        from evalsite.accounts import shares  # It needs the models, which are loaded only now.

        for model in ("trials.Job", "trials.Dataset", "trials.Entry"):
            post_delete.connect(shares.revoke_dead, model)
