import io
import json

import pytest

from tests.trials.web.attempts import cast, end
from trials.web.trial import recordings


def played(content):
    header, *frames = map(json.loads, recordings.Recording.read(io.BytesIO(content)).lines())
    return header, frames


def screens(content):
    rows, shown = {}, []
    for seconds, changed in played(content)[1]:
        rows |= {int(row): "".join(text for text, _ in runs).rstrip() for row, runs in changed.items()}
        shown.append((seconds, [rows[row] for row in sorted(rows) if rows[row]]))
    return shown


def test_frames_follow_the_cursor_and_leave_input_out():
    content = cast(
        [0.5, "o", "$ ls\r\nold"], [1, "i", "typed"], [2, "o", "\x1b[2;1Hnew"], [3, "o", "\x1b[H\x1b[2Jclear"]
    )
    assert screens(content) == [(0.5, ["$ ls", "old"]), (2, ["$ ls", "new"]), (3, ["clear"])]


def test_colours_survive_and_vims_private_sequences_lose_no_output():
    _, [[_, rows]] = played(cast([0, "o", "\x1b[?4m\x1b[1;31mred\x1b[0;38;2;1;2;3mrgb"]))
    assert rows == {"0": [["red", {"colour": "var(--ansi-1)", "bold": True}], ["rgb", {"colour": "#010203"}]]}


@pytest.mark.parametrize(
    "saved",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n\r\n"),
        lambda content: content + b'[9, "o", "cut of',
        lambda content: content + b'[NaN, "o", "x"]\n[1, "o", 5]\n{}\n' + b"[" * 100_000,
    ],
)
def test_a_file_that_was_resaved_or_cut_off_plays_the_same(saved):
    assert screens(saved(cast([1, "o", "hello"]))) == [(1, ["hello"])]


def test_size_frames_and_time_are_limited(monkeypatch):
    assert played(cast(width=10**9, height=-1))[0] == {"columns": recordings.MAX_COLUMNS, "rows": 1, "seconds": 0}
    long = cast(*([second, "o", f"\r{second}"] for second in range(1000)))
    monkeypatch.setattr(recordings, "MAX_FRAMES", 10)
    assert screens(long) == [(second, [str(second)]) for second in range(99, 1000, 100)]
    monkeypatch.setattr(recordings, "MAX_CPU_SEC", -1)
    assert played(long)[1] == [{"cut": True}]


def test_another_kind_of_file_gets_a_message(user_client, running):
    end(running, files={"agent/old.cast": b'{"version": 1}'})
    answer = user_client.get(f"/attempts/{running.pk}/recording/?path=agent/old.cast").getvalue()
    assert "not an asciicast v2 recording" in json.loads(answer)["problem"]
