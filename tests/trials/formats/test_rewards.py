import json

import pytest

from trials.core.outcomes import counted_key, reason_for_status
from trials.formats.rewards import NoReward, read_ctrf, read_rewards, require_counted


@pytest.mark.parametrize("text", [b"1", b" 1.0\r\n", b"\xef\xbb\xbf1\n", b"1e0"])
def test_a_reward_is_read_however_it_was_written(text):
    assert read_rewards({"reward.txt": text}) == {"reward": 1.0}


@pytest.mark.parametrize(
    ("in_json", "in_text", "named", "counted"),
    [
        ({"reward": 0.2, "a": 1}, b"1", "a", 1),
        ({"reward": 0.2, "a": 1}, b"1", "", 0.2),
        ({"points": 3, "out_of": 9}, b"0.33", "", 0.33),
        ({"a": 0.5}, b"1", "", 1),
        ({"a": 0.5}, b"1", "reward", 1),
        ({"a": 0.5}, b"see the JSON", "a", 0.5),
        ({"a": 0.5, "b": 1}, None, "", 0.5),
        ({"points": 3, "out_of": 9}, None, "points", 3),
        ({"reward": 7}, None, "", 7),
        ({"points": 3, "out_of": 9}, None, "", "reward_invalid"),
        ({"points": 3}, None, "", "reward_invalid"),
        ({"a": 1, "loss": -0.1}, None, "", "reward_invalid"),
        ({"a": 1}, b"nan", "", "reward_invalid"),
        ({"a": 1}, b"0_1", "", "reward_invalid"),
        ({"a": 1}, b"1", "b", "reward_missing"),
    ],
)
def test_which_reward_counts(in_json, in_text, named, counted):
    files = {"reward.json": json.dumps(in_json).encode()} | ({"reward.txt": in_text} if in_text else {})
    try:
        rewards = read_rewards(files, named)
        found = rewards[require_counted(rewards, named)]
    except NoReward as error:
        found = error.reason
    assert found == counted


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("other", b"1", "reward_missing"),
        ("reward.txt", b" \n", "reward_empty"),
        ("reward.json", b"{}", "reward_empty"),
        *(("reward.txt", text, "reward_invalid") for text in (b"inf", b"0,5", b"1\n0", b"pass", b"\xff")),
        *(
            ("reward.json", text, "reward_invalid")
            for text in (b"1", b"[1]", b'{"a": "1"}', b'{"a": NaN}', b'{"a": {"b": 1}}', b"[" * 9999)
        ),
        ("reward.json", b'{"a": 1' + b"0" * 400 + b"}", "reward_invalid"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_reward_has_its_reason(name, text, reason):
    with pytest.raises(NoReward) as error:
        read_rewards({name: text})
    assert error.value.reason == reason


def test_the_key_that_counts():
    rewards = {"style": 0.2, "speed": 0.9}
    assert counted_key(rewards) == "style"
    assert counted_key(rewards | {"reward": 1}) == "reward"
    assert counted_key(rewards | {"reward": 1}, "speed") == "speed"
    assert counted_key(rewards, "absent") is None


def test_per_test_results_are_read_and_a_bad_report_gives_none():
    tests = [{"name": "a", "status": "passed"}, {"name": "b", "status": "failed", "message": "1 != 2"}, 7]
    assert read_ctrf(json.dumps({"results": {"tests": tests}}).encode()) == [
        {"name": "a", "status": "passed", "message": ""},
        {"name": "b", "status": "failed", "message": "1 != 2"},
    ]
    assert [read_ctrf(text) for text in (b"", b"[]", b'{"results": {"tests": {}}}')] == [[], [], []]


def test_what_each_status_of_ctrf_means():
    tests = [{"name": "t", "status": word} for word in ("PASSED", "failed", "error", "skipped", "pending", "other")]
    read = read_ctrf(json.dumps({"results": {"tests": tests}}).encode())
    assert [test["status"] for test in read] == ["passed", "failed", "failed", "skipped", "skipped", "skipped"]


def test_a_model_calls_status_decides_whose_fault_it_is():
    assert {reason_for_status(status) for status in (None, 408, 429, 500, 529)} == {"server_error"}
    assert {reason_for_status(status) for status in (400, 401, 402, 403, 404)} == {"provider_refused"}
