"""The mock model server must reject what it claims to, or the wire checks prove nothing."""

import json
from http.client import HTTPConnection

import pytest

from tests.support.wire import Call, Reply, WireServer

CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
USER = {"role": "user", "content": "hello"}
SAID = {"role": "assistant", "content": "hello"}
SYSTEM = {"role": "system", "content": "be brief"}
CALL = {
    CHAT: {"role": "assistant", "tool_calls": [{"id": "c1"}]},
    RESPONSES: {"type": "function_call", "call_id": "c1"},
    ANTHROPIC: {"role": "assistant", "content": [{"type": "tool_use", "id": "c1"}]},
}
RESULT = {
    CHAT: {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    RESPONSES: {"type": "function_call_output", "call_id": "c1", "output": "ok"},
    ANTHROPIC: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]},
}
every_api = pytest.mark.parametrize("path", [CHAT, RESPONSES, ANTHROPIC])


def post(wire, path, messages, **extra):
    body = {"model": "m", "input" if path == RESPONSES else "messages": messages, **extra}
    connection = HTTPConnection(wire.anthropic_url.removeprefix("http://"))
    try:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def complaint(path, messages, script=("fine",), earlier=(), **options):
    wire = WireServer(script, **options)
    with pytest.raises(AssertionError, match="rejected requests"), wire:  # noqa: PT012
        assert not earlier or post(wire, path, earlier)[0] == 200
        status, text = post(wire, path, messages)
    assert status == 400
    return json.loads(text)["error"]["message"]


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_well_formed_conversation_is_answered_and_recorded(path, stream):
    messages = [USER, CALL[path], RESULT[path], SAID, {"role": "user", "content": "plan changed"}]
    with WireServer([Reply("looking", [Call("read_plan", {"key": "roadmap"})])]) as wire:
        status, text = post(wire, path, messages, stream=stream)
    assert status == 200
    assert all(word in text for word in ("looking", "read_plan", "roadmap"))
    assert ("data: " in text) == stream
    assert [request.messages for request in wire.requests] == [messages]
    assert "plan changed" in wire.requests[0].text


@every_api
def test_calls_and_results_must_pair_up(path):
    call, result = CALL[path], RESULT[path]
    assert "no result for" in complaint(path, [USER, call])
    assert "no open tool call" in complaint(path, [USER, result])
    assert "no open tool call" in complaint(path, [USER, call, result, result])
    assert "before the results" in complaint(path, [USER, call, USER, result])


@every_api
def test_messages_need_a_role_and_content(path):
    assert "no messages" in complaint(path, [])
    assert "unknown role" in complaint(path, [{"role": "notice", "content": "x"}])
    assert "no content" in complaint(path, [{"role": "user"}])


@pytest.mark.parametrize(
    ("path", "messages", "expected"),
    [
        (CHAT, [{**USER, "name": "two words"}], "bad name"),
        (RESPONSES, [{"role": "user", "content": [{"type": "output_text"}]}], "output_text"),
        (ANTHROPIC, [USER, SAID, SYSTEM], "unknown role 'system'"),
        (ANTHROPIC, [SAID, USER], "first message"),
        (ANTHROPIC, [USER, SAID], "last message"),
        (ANTHROPIC, [{"role": "user", "content": " "}], "text block"),
        ("/v1/embeddings", [USER], "no such endpoint"),
    ],
)
def test_each_api_has_rules_of_its_own(path, messages, expected):
    assert expected in complaint(path, messages)


def test_responses_remembers_the_call_that_a_later_request_answers():
    with WireServer([Reply(calls=[Call("read")]), "done"]) as wire:
        first = json.loads(post(wire, RESPONSES, "hello")[1])
        result = {**RESULT[RESPONSES], "call_id": first["output"][0]["call_id"]}
        assert post(wire, RESPONSES, [result], previous_response_id=first["id"])[0] == 200


def test_a_script_that_runs_out_or_breaks_fails_the_test():
    assert "no reply left" in complaint(CHAT, [USER], script=[])
    assert "ZeroDivisionError" in complaint(CHAT, [USER], script=lambda request: 1 / 0)


@every_api
def test_a_notice_may_not_follow_a_tool_result(path):
    notice = {"role": "user", "content": "[memory] plan changed"}
    messages = [USER, CALL[path], RESULT[path], notice]
    assert "not inside it" in complaint(path, messages, user_after_result=True)


def test_on_the_chat_api_nobody_but_the_assistant_follows_a_tool_result():
    messages = [USER, CALL[CHAT], RESULT[CHAT], USER]
    assert "unexpected role 'user'" in complaint(CHAT, messages)
    with WireServer(["fine"], user_after_result=True) as wire:
        assert post(wire, CHAT, messages)[0] == 200


@every_api
def test_a_conversation_only_grows_at_its_end(path):
    pin, script = {"role": "user", "content": "a pin"}, ["hello", "fine"]
    assert "'a pin'" in complaint(path, [USER, SAID, USER, pin], script, earlier=[USER, pin])
    with WireServer(script) as wire:
        assert post(wire, path, [USER, pin])[0] == 200
        assert post(wire, path, [USER, pin, SAID, USER])[0] == 200
    with WireServer(script, replaceable=lambda role, text: text == "a pin") as wire:
        assert post(wire, path, [USER, pin])[0] == 200
        assert post(wire, path, [USER, SAID, USER])[0] == 200


@every_api
def test_a_conversation_is_known_by_its_tool_call_too(path):
    asked = json.dumps([CALL[path], RESULT[path]])
    asked = asked.replace("c1", "toolu_1" if path == ANTHROPIC else "call_1")
    asked = asked.replace("call_1", "call_2") if path == RESPONSES else asked
    messages = [{"role": "user", "content": "reworded"}, *json.loads(asked)]
    script = [Reply(calls=[Call("read")]), "fine"]
    assert "'reworded'" in complaint(path, messages, script, earlier=[USER])
