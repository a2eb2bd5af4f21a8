"""The log's websocket, through the whole ASGI application."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from channels.testing import WebsocketCommunicator

from evalsite.asgi import application
from tests.trials.web.attempts import end, write
from trials.web.live_log import watching
from trials.web.live_log.consumer import MESSAGE_BYTES, TAIL_BYTES, WINDOW_BYTES

pytestmark = pytest.mark.django_db(transaction=True)
PATIENCE = 30


class Viewer(WebsocketCommunicator):
    def __init__(self, client, attempt, offset=0, origin="http://localhost:8000", host="localhost:8000"):
        cookie = "; ".join(f"{name}={morsel.value}" for name, morsel in client.cookies.items())
        headers = [
            (name.encode(), value.encode())
            for name, value in {"host": host, "origin": origin, "cookie": cookie}.items()
            if value
        ]
        super().__init__(application, f"/ws/attempts/{attempt.pk}/log/?offset={offset}", headers)
        self.offset = offset

    async def opened(self):
        assert (await self.connect(PATIENCE))[0]
        return self

    async def part(self):
        """The next offset and its bytes, or None at the end."""
        if (message := await self.receive_from(PATIENCE)) == "end":
            return None
        start, data = int.from_bytes(message[:8]), message[8:]
        self.offset = start + len(data)
        return start, data

    async def rest(self):
        whole, expected = b"", self.offset
        while part := await self.part():
            assert part[0] == expected + len(whole)
            whole += part[1]
            await self.send_to(str(self.offset))
        await self.disconnect(timeout=PATIENCE)
        return whole


def test_late_and_returning_viewers_get_every_byte_once(user_client, running):
    text = "première ✓\nseconde ✓\ntroisième ✓\n".encode()
    cuts = [text[:6], text[6:11], text[11:]]  # both cuts are inside a character

    @async_to_sync
    async def story():
        early = await Viewer(user_client, running).opened()
        await sync_to_async(write)(running, cuts[0])
        assert await early.part() == (0, cuts[0])
        await early.disconnect(timeout=PATIENCE)

        await sync_to_async(write)(running, cuts[1])
        back, late = (
            await Viewer(user_client, running, early.offset).opened(),
            await Viewer(user_client, running).opened(),
        )
        assert await back.part() == (6, cuts[1])
        await sync_to_async(write)(running, cuts[2])
        await sync_to_async(end)(running)  # which moves the log to storage under their feet
        assert await back.rest() == cuts[2]
        assert await late.rest() == text
        assert await (await Viewer(user_client, running).opened()).rest() == text

    story()
    assert watching._watches == {}


def test_a_log_longer_than_the_window_comes_whole(user_client, running):
    text = b"".join(b"line %d\n" % number for number in range(130_000))
    assert len(text) > 2 * WINDOW_BYTES
    write(running, text)
    end(running)

    @async_to_sync
    async def story():
        return await (await Viewer(user_client, running).opened()).rest()

    assert story() == text


def test_a_stalled_viewer_is_sent_one_window_and_then_jumps_to_the_tail(user_client, running):
    write(running, b"a" * (1 << 20))

    @async_to_sync
    async def story():
        viewer = await Viewer(user_client, running).opened()
        while viewer.offset < WINDOW_BYTES:
            await viewer.part()
        await sync_to_async(write)(running, b"b" * (4 << 20))
        await sync_to_async(end)(running)
        await (await Viewer(user_client, running, 5 << 20).opened()).rest()  # so the server knows of the end
        assert await viewer.receive_nothing(0.2)
        await viewer.send_to(str(viewer.offset))
        assert await viewer.part() == ((5 << 20) - TAIL_BYTES, b"b" * MESSAGE_BYTES)
        await viewer.rest()

    story()
    gap = user_client.get(f"/attempts/{running.pk}/log/part/", {"start": (1 << 20) - 2, "length": 4})
    assert gap.content == b"aabb"


@pytest.mark.parametrize(
    "wrong",
    [
        {"origin": "http://elsewhere.test"},
        {"origin": "http://localhost:9000"},
        {"origin": "null"},
        {"origin": ""},
        {"origin": "http://elsewhere.test", "host": "elsewhere.test"},
        {"offset": "-1"},
        "logged out",
    ],
    ids=str,
)
def test_only_our_own_pages_with_a_login_may_connect(user_client, running, wrong):
    if wrong == "logged out":
        user_client.logout()
        wrong = {}

    @async_to_sync
    async def connects():
        viewer = Viewer(user_client, running, **wrong)
        accepted, _ = await viewer.connect(PATIENCE)
        await viewer.disconnect(timeout=PATIENCE)
        return accepted

    assert not connects()
