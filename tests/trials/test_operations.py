from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from trials import operations
from trials.core.errors import InputError
from trials.models import Operation

pytestmark = pytest.mark.django_db
LOAD = Operation.Kind.DATASET_LOAD


@pytest.mark.parametrize(
    ("error", "failure"), [(InputError("Not a zip."), "Not a zip."), (KeyError(1), "It stopped: 1")]
)
def test_a_failure_keeps_the_result_so_far_and_removes_the_upload(error, failure):
    operation = operations.create(LOAD, "tasks.zip")
    path = operations.keep_upload(operation, SimpleUploadedFile("tasks.zip", b"content"), "archive")

    def work(progress):
        progress("Reading", 1, 2)
        operation.result = {"read": path.read_text(), "shown": Operation.objects.get().doing}
        raise error

    operations.run(operation, work)
    stored = Operation.objects.get()
    assert (stored.state, stored.failure, stored.result) == ("failed", failure, {"read": "content", "shown": "Reading"})
    assert not path.exists()


def test_only_the_newest_are_kept_except_for_imports():
    yesterday = timezone.now() - timedelta(days=1)
    for kind in (LOAD, Operation.Kind.IMPORT):
        Operation.objects.bulk_create(Operation(kind=kind, finished_at=yesterday) for _ in range(60))
        operations.create(kind, "new")
    assert [operations.of_kind(kind).count() for kind in (LOAD, Operation.Kind.IMPORT)] == [51, 61]
