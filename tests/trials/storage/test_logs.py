import gzip
import random
from itertools import pairwise

import pytest
from django.core.files.storage import default_storage

from tests.factories import make_job, make_worker
from trials.jobs import lifecycle
from trials.models import LogChunk
from trials.storage import logs

pytestmark = pytest.mark.django_db


def test_any_range_reads_the_same_from_rows_and_from_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", 1000)
    make_job(tmp_path)
    attempt, seeded = lifecycle.claim(make_worker()), random.Random(1)
    data = seeded.randbytes(5000)
    cuts = [0, *sorted(seeded.sample(range(1, 5000), 30)), 5000]
    for start, end in pairwise(cuts):
        LogChunk.objects.create(attempt=attempt, offset=start, data=data[start:end])
    ranges = [(0, 9999), (999, 2), (1000, 1000), (5000, 1), (6000, 1)]
    ranges += [(seeded.randrange(5000), seeded.randrange(1, 3000)) for _ in range(30)]

    for move in (lambda attempt: None, logs.archive, logs.archive):
        move(attempt)
        assert [logs.read(attempt.pk, at, size) for at, size in ranges] == [data[at : at + size] for at, size in ranges]
        assert logs.size(attempt.pk) == 5000
    assert not LogChunk.objects.exists()
    with default_storage.open(logs.storage_name(attempt)) as stored:
        assert gzip.decompress(stored.read()) == data
