import pytest

from evalsite.accounts.users import owner
from tests.browser import browser, page, visitor  # noqa: F401
from tests.factories import make_job, make_worker
from trials.jobs import lifecycle


@pytest.fixture
def user_client(db, client):
    client.force_login(owner())
    return client


@pytest.fixture
def running(db, tmp_path):
    """A running attempt, with no worker behind it: the test writes its log and trajectory."""
    make_job(tmp_path)
    return lifecycle.claim(make_worker())
