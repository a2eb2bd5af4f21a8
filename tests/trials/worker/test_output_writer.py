import pytest

from tests.factories import make_job, make_worker
from trials.jobs import lifecycle
from trials.models import Attempt, LogChunk, Step
from trials.worker import output_writer


@pytest.mark.django_db(transaction=True)
def test_a_write_that_the_database_refuses_costs_nothing_else(tmp_path):
    make_job(tmp_path, repeats=2)
    worker = make_worker()
    bad, good = (lifecycle.claim(worker).pk for _ in range(2))
    columns = {"input_tokens": 1 << 70, "output_tokens": 7}
    output_writer._store(
        {
            bad: output_writer._Pending(
                0, bytearray(b"one"), {1: {"cost": float("nan")}, 2: {"message": "kept"}}, columns
            ),
            good: output_writer._Pending(0, bytearray(b"two"), {1: {"message": "also kept"}}, {"output_tokens": 9}),
        }
    )
    assert [bytes(chunk.data) for chunk in LogChunk.objects.order_by("attempt")] == [b"one", b"two"]
    assert [step.data["message"] for step in Step.objects.all()] == ["kept", "also kept"]
    assert [Attempt.objects.get(pk=pk).output_tokens for pk in (bad, good)] == [7, 9]
