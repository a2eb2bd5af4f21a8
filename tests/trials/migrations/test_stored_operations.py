"""The imports, dataset loads and connection tests that the first release stored are operations now."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from trials import operations
from trials.models import Operation


def store(apps):
    def make(model, /, **columns):
        return apps.get_model("trials", model).objects.create(**columns)

    yesterday = timezone.now() - timedelta(days=1)
    version = make("DatasetVersion", dataset=make("Dataset", name="set"), number=1)
    make("Addition", source="/tasks", version=version, is_new=True)
    make("Addition", source="/nowhere", failure="No such folder.")
    make("Addition", source="/cut-short", seen_at=yesterday)
    make("ConnectionTest", model="a/good", worker="w", succeeded=True, message="It answered.")
    make("ConnectionTest", model="a/bad", worker="w", succeeded=False, message="HTTP 401")
    make("Upload", name="earlier.zip", finished_at=yesterday).delete()
    return make("Upload", name="run.zip", by="ann", report={"jobs": []}, finished_at=yesterday).pk, version.pk


@pytest.mark.django_db(transaction=True)
def test_each_keeps_its_result_and_an_import_its_id():
    try:
        import_id, version_id = store(MigrationExecutor(connection).migrate([("trials", "0001_initial")]).apps)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())
    found = [
        (one.name, one.state, one.failure or one.result) for kind in Operation.Kind for one in operations.of_kind(kind)
    ]
    assert found == [
        ("run.zip", "finished", {"jobs": []}),
        ("/cut-short", "failed", "The server stopped in the middle of it. Add it again."),
        ("/nowhere", "failed", "No such folder."),
        ("/tasks", "finished", {"version": version_id, "is_new": True}),
        ("a/bad", "failed", "HTTP 401"),
        ("a/good", "finished", {"message": "It answered."}),
    ]
    assert Operation.objects.get(pk=import_id, by="ann").name == "run.zip"
