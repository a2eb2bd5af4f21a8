"""The addresses of the database and the storage."""

from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured

from evalsite.conf import services


@pytest.mark.parametrize("address", ["gs://bucket", "s3://", "s3://bucket?endpoint=x", "s3://key:a/b@bucket?x=1"])
def test_a_storage_address_that_would_be_misread_is_refused(address):
    with pytest.raises(ImproperlyConfigured, match="EVALSITE_STORAGE"):
        services.storage(address, Path("/home"))


def test_bad_settings_and_an_absent_database_are_one_line_each(site):
    for url, cause in [("mysql://db/x", "must start with"), (f"postgres:///x?host={site.home}", "does not answer")]:
        stderr = site.run("export", "tasks", env={"DATABASE_URL": url}, expect=2).stderr
        assert cause in stderr
        assert "Traceback" not in stderr
