import pytest

from trials.formats import goose_messages


def says(*parts, role="assistant", **metadata):
    return goose_messages.read({"role": role, "content": list(parts), "metadata": metadata})


def test_a_reply_of_the_model():
    request = {"type": "toolRequest", "id": "1", "toolCall": {"error": "bad JSON"}}
    message = says({"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Look."}, request, inference={})
    assert (message.source, message.reasoning, message.text, message.fault) == ("agent", "Hm.", "Look.", None)
    assert message.calls == [{"tool_call_id": "1", "function_name": "malformed", "arguments": {"error": "bad JSON"}}]


def test_output_that_a_tool_gives_twice_is_read_once():
    blocks = [{"type": "text", "text": "a.txt", "annotations": {"audience": [who]}} for who in ("assistant", "user")]
    message = says({"type": "toolResponse", "id": "1", "toolResult": {"value": {"content": blocks}}}, role="user")
    assert message.results == [{"source_call_id": "1", "content": "a.txt"}]


@pytest.mark.parametrize("part", [{"type": "text", "text": ""}, {"type": "error", "message": ""}])
def test_a_notice_of_a_fault(part):
    message = says({name: value or "Ran into this error: Server error: 503" for name, value in part.items()})
    assert (message.source, message.fault.reason) == ("system", "server_error")


@pytest.mark.parametrize("content", [None, 7, [7], [{"type": "toolResponse", "toolResult": 7}]])
def test_odd_content_is_no_crash(content):
    assert goose_messages.read({"role": "assistant", "content": content, "metadata": 7}).text == ""
