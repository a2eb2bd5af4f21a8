import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from trials.models import Task


@pytest.mark.django_db(transaction=True)
def test_a_stored_task_no_longer_requires_compose_variables_other_than_keys():
    compose = {"reads": ["${COLOUR}", "${JUDGE_API_KEY}", "${TEST_DIR}"]}
    spec = {"environment": {"compose": compose}, "verifier": {"environment": None}, "steps": []}
    try:
        apps = MigrationExecutor(connection).migrate([("trials", "0001_initial")]).apps
        apps.get_model("trials", "Dataset").objects.create(name="set").tasks.create(name="a", digest="1", spec=spec)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())
    assert Task.objects.get().spec["environment"]["compose"]["reads"] == ["${COLOUR:-}", "${JUDGE_API_KEY}"]
