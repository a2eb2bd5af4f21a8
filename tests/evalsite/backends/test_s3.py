"""Reads from a real S3 server."""

import io
import random
import zipfile
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import storages

from evalsite.conf import services


def test_s3_reads_only_the_part_that_is_asked_for(s3):
    storage = storages.create_storage(services.storage(s3.new_address(), Path()))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as bundle:
        bundle.writestr("big", big := random.Random(1).randbytes(9 << 20))
        bundle.writestr("small", b"wanted")
    storage.save("a/files.zip", ContentFile(b"old"))
    storage.save("a/files.zip", ContentFile(packed.getvalue()))

    received = []
    events = storage.connection.meta.client.meta.events
    events.register("after-call.s3.GetObject", lambda parsed, **_: received.append(parsed["ContentLength"]))
    with storage.open("a/files.zip") as stored:
        assert zipfile.ZipFile(stored).read("small") == b"wanted"
        assert 0 < sum(received) < 2 << 20
        assert zipfile.ZipFile(stored).read("big") == big
    with pytest.raises(FileNotFoundError):
        storage.open("a/none")
