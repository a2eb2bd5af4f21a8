"""A live log or a download ends when its reader's right to it does."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import PermissionDenied
from django.test import AsyncClient

from evalsite.accounts import guard, tokens, users
from evalsite.accounts.websocket_guard import LOGIN_ENDED
from tests.evalsite.accounts.people import logged_in, token_for, user_in
from tests.trials.web.live_log.test_consumer import PATIENCE, Viewer
from trials.models import LogChunk

pytestmark = pytest.mark.django_db(transaction=True)
ENDINGS = {
    "disabled": lambda user, client: users.set_enabled(user, False),
    "deleted": lambda user, client: users.remove(user),
    "new password": lambda user, client: users.set_password(user),
    "logged out": lambda user, client: client.post("/logout/"),
}


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    monkeypatch.setattr(guard, "RECHECK_SEC", 0)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_live_log_closes_and_other_viewers_stay(results, ending):
    user, theirs, anothers = user_in("viewer"), logged_in("viewer"), logged_in("operator")

    async def watch():
        leaving, staying = [await Viewer(client, results.running).opened() for client in (theirs, anothers)]
        await sync_to_async(ENDINGS[ending])(user, theirs)
        assert await leaving.receive_output(PATIENCE) == {"type": "websocket.close", "code": LOGIN_ENDED}
        await LogChunk.objects.acreate(attempt=results.running, offset=0, data=b"later")
        assert await staying.part() == (0, b"later")
        assert await leaving.receive_nothing()
        for viewer in (leaving, staying):
            await viewer.disconnect(timeout=PATIENCE)

    async_to_sync(watch)()


@pytest.mark.parametrize("by_token", [True, False])
def test_a_download_stops_with_an_error(results, by_token):
    user, client = user_in("viewer"), AsyncClient()
    headers = {"Authorization": f"Bearer {token_for('viewer')}"}
    address = "/api/v1/exports/trials" if by_token else "/export/trials/"
    client.force_login(user)

    def end_it():
        if by_token:
            tokens.revoke(user.api_tokens.get())
        else:
            users.set_enabled(user, False)

    async def download():
        whole, cut = [await client.get(address, headers=headers) for _ in range(2)]
        assert b"oracle" in b"".join([chunk async for chunk in whole])
        await sync_to_async(end_it)()
        with pytest.raises(PermissionDenied):
            await anext(aiter(cut))

    async_to_sync(download)()
