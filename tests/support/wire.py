"""A loopback stand-in for three model APIs that is strict about the shape of a conversation.

It speaks OpenAI chat completions, OpenAI Responses and Anthropic messages, plain and streamed:

    with WireServer([Reply(calls=[Call("read", {"key": "plan"})]), Reply("done")]) as wire:
        client = OpenAI(base_url=wire.openai_url, api_key="unused")
        ...
    assert "plan changed" in wire.requests[-1].text

A request gets a 400 if its messages are out of order, if a tool call and its result are unpaired,
or if it goes on from an earlier reply and doesn't begin with the request that got that reply:
providers cache prefixes and sign thinking blocks, so a conversation may only grow at its end.
Frameworks swallow errors, so leaving the `with` block also fails if any request was rejected.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ccs_core.protocol.wording import NOTICE

APIS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/responses/compact": "compact",
    "/v1/messages": "anthropic",
}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """One model turn. To a compaction request, `text` is the summary."""

    text: str = ""
    calls: tuple | list = ()


@dataclass(frozen=True)
class Request:
    api: str
    body: dict

    @property
    def messages(self):
        sent = self.body.get("messages", self.body.get("input", []))
        return [{"role": "user", "content": sent}] if isinstance(sent, str) else sent

    @property
    def text(self):
        """Every string in the system prompt and the messages, one a line."""
        prompt = [self.body.get("system"), self.body.get("instructions"), self.messages]
        return "\n".join(_strings(prompt))


class Rejected(Exception):
    pass


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _require(condition, complaint):
    if not condition:
        raise Rejected(complaint)


def check_chat(messages):
    _require(messages, "there are no messages")
    waiting = []
    for at, message in enumerate(messages):
        role, calls = message.get("role"), message.get("tool_calls") or []
        known = role in ("system", "developer", "user", "assistant", "tool")
        _require(known, f"message {at} has the unknown role {role!r}")
        _require(calls or message.get("content") is not None, f"message {at} has no content")
        name = message.get("name") or "unnamed"
        _require(re.fullmatch(r"[^\s<|\\/>]+", name), f"message {at} has the bad name {name!r}")
        if role == "tool":
            answered = message.get("tool_call_id")
            _require(answered in waiting, f"message {at} answers no open tool call")
            waiting.remove(answered)
        else:
            _require(not waiting, f"message {at} comes before the results of {waiting}")
            waiting = [call["id"] for call in calls]
    _require(not waiting, f"no result for {waiting}")


def check_responses(items):
    _require(items, "there are no messages")
    waiting = []
    for at, item in enumerate(items):
        kind = item.get("type", "message")
        if kind == "function_call":
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            _require(item["call_id"] in waiting, f"item {at} answers no open tool call")
            waiting.remove(item["call_id"])
        elif kind == "message":
            role, content = item.get("role"), item.get("content")
            known = role in ("system", "developer", "user", "assistant")
            _require(known, f"item {at} has the unknown role {role!r}")
            _require(content is not None, f"item {at} has no content")
            spoken = role == "assistant"
            _require(spoken or not waiting, f"item {at} comes before the results of {waiting}")
            for part in content if isinstance(content, list) else []:
                fits = part["type"].startswith(("output_", "refusal") if spoken else "input_")
                _require(fits, f"item {at} is a {role} message with a part of {part['type']}")
    _require(not waiting, f"no result for {waiting}")


def check_anthropic(messages):
    _require(messages, "there are no messages")
    turns = []  # The API joins neighbouring messages of one role.
    for at, message in enumerate(messages):
        role, content = message.get("role"), message.get("content")
        _require(role in ("user", "assistant"), f"message {at} has the unknown role {role!r}")
        _require(content, f"message {at} has no content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        blank = any(block["type"] == "text" and not block["text"].strip() for block in blocks)
        _require(not blank, f"message {at} has no content in a text block")
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        turns[-1][1].extend(blocks)
    _require(turns[0][0] == "user", "the first message is not the user's")
    waiting = []
    for at, (_, blocks) in enumerate(turns):
        for block in blocks:
            if block["type"] == "tool_result":
                _require(block["tool_use_id"] in waiting, f"turn {at} answers no open tool call")
                waiting.remove(block["tool_use_id"])
            else:
                _require(not waiting, f"text in turn {at} comes before the results of {waiting}")
        _require(not waiting, f"no result for {waiting}")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
    _require(not waiting, f"no result for {waiting}")
    _require(turns[-1][0] == "user", "the last message is not the user's")


def parts_of(request):
    """The prompt as (role, content) pairs: one for each text, tool call and tool result."""
    system = request.body.get("system") or request.body.get("instructions")
    parts = []
    for message in [{"role": "system", "content": system}, *request.messages]:
        role, content = message.get("role"), message.get("content") or []
        if role == "tool" or message.get("type") == "function_call_output":
            parts.append(("tool", _text_of(message.get("output", content))))
        elif role is None:
            parts.append(("assistant", message.get("call_id") or json.dumps(message)))
        else:
            for block in [{"text": content}] if isinstance(content, str) else content:
                speaker = "tool" if block.get("type") == "tool_result" else role
                parts.append((speaker, block.get("id") or _text_of([block])))
            parts += [(role, call["id"]) for call in message.get("tool_calls") or []]
    return parts


def _text_of(content):
    if isinstance(content, str):
        return content
    return "".join(_text_of(part.get("text", part.get("content", ""))) for part in content)


def check_after_results(parts, *, strict):
    """Mistral's chat API takes only the assistant's turn after a tool's result."""
    for (before, _), (role, text) in itertools.pairwise(parts):
        if before == "tool" and role not in ("tool", "assistant"):
            _require(NOTICE not in text, "a notice follows a tool result, and is not inside it")
            _require(not strict, f"unexpected role {role!r} after role 'tool'")


def check_only_grew(parts, answered, replaceable):
    """`answered` has, for each reply's text or call id, the prompts that got that reply."""
    last = next((text for role, text in reversed(parts) if role == "assistant"), None)
    now, *earlier = (
        [part for part in prompt if not replaceable(*part)]
        for prompt in (parts, *answered.get(last, ()))
    )
    if earlier and not any(now[: len(sent)] == sent for sent in earlier):
        pairs = itertools.zip_longest(earlier[-1], now)
        old, new = next(pair for pair in pairs if pair[0] != pair[1])
        raise Rejected(f"what was sent as {old!r} is now {new!r}")


# Each renderer returns the whole answer, and the same answer as a stream of events.


def _chat(reply, model, new_id):
    calls = [
        {
            "id": new_id("call"),
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or (None if calls else "")}
    delta = dict(message)
    if calls:
        message["tool_calls"] = calls
        delta["tool_calls"] = [{"index": at, **call} for at, call in enumerate(calls)]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    head = {"id": new_id("chatcmpl"), "created": 0, "model": model}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    chunk = {**head, "object": "chat.completion.chunk"}
    whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}]}
    return {**whole, "usage": usage}, [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {**chunk, "choices": [{**end, "delta": {}}], "usage": usage},
    ]


def _responses(reply, model, new_id):
    output = [
        {
            "type": "function_call",
            "id": new_id("fc"),
            "call_id": new_id("call"),
            "name": call.name,
            "arguments": json.dumps(call.arguments),
            "status": "completed",
        }
        for call in reply.calls
    ]
    if reply.text or not output:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        said = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
        output.insert(0, {**said, "id": new_id("msg")})
    whole = {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 1,
            "output_tokens": 1,
            "total_tokens": 2,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events = [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        *(
            {"type": f"response.output_item.{stage}", "output_index": at, "item": item}
            for at, item in enumerate(output)
            for stage in ("added", "done")
        ),
        {"type": "response.completed", "response": whole},
    ]
    return whole, [{**event, "sequence_number": at} for at, event in enumerate(events)]


def _compact(reply, model, new_id):
    whole, _ = _responses(reply, model, new_id)
    summary = {"type": "compaction", "id": new_id("cmp"), "encrypted_content": reply.text}
    return {**whole, "object": "response.compaction", "output": [summary]}, []


def _anthropic(reply, model, new_id):
    blocks = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": call.arguments}
        for call in reply.calls
    ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": model}
    events = [{"type": "message_start", "message": {**head, "content": [], "usage": usage}}]
    for at, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": at, "content_block": empty},
            {"type": "content_block_delta", "index": at, "delta": delta},
            {"type": "content_block_stop", "index": at},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**head, **stop, "content": blocks, "usage": usage}, events


_RENDER = {"chat": _chat, "responses": _responses, "compact": _compact, "anthropic": _anthropic}


class WireServer:
    """Answers from `script`: a list of `Reply`, or a function from `Request` to `Reply`.

    A string stands for a text reply. A function runs on the request's own thread, so it may
    wait on a barrier or commit a peer's write.

    `replaceable(role, text)` says which parts of a prompt may change or go, such as memory that
    has been replaced, or what the app itself compacts. `user_after_result` lets the app or its
    framework speak straight after a tool's result. Our notices never may.
    """

    def __init__(self, script, *, replaceable=lambda role, text: False, user_after_result=False):
        self._replaceable = replaceable
        self._user_after_result = user_after_result
        self._answered = {}
        self.requests = []
        self.rejections = []
        self._script = script if callable(script) else _in_order(script)
        self._numbers = itertools.count(1)
        self._kept = {}  # What the Responses API remembers, by response or conversation id.
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.wire = self
        self.anthropic_url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, kind, error, traceback):
        self._http.shutdown()
        self._http.server_close()
        if error is None and self.rejections:
            raise AssertionError(f"the server rejected requests: {self.rejections}")

    def answer(self, request):
        self.requests.append(request)
        body, history = request.body, request.messages
        thread = body.get("conversation") or body.get("previous_response_id")
        if request.api == "chat":
            check_chat(history)
        elif request.api == "anthropic":
            check_anthropic(history)
        else:
            history = self._kept.get(thread, []) + history
            check_responses(history)
        parts = parts_of(Request(request.api, {**body, "messages": history}))
        check_after_results(parts, strict=request.api == "chat" and not self._user_after_result)
        if request.api != "compact":
            check_only_grew(parts, self._answered, self._replaceable)
        reply = self._script(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        whole, events = _RENDER[request.api](reply, body.get("model"), self._new_id)
        call_ids = [text for text in _strings(whole) if re.fullmatch(r"(call|toolu)_\d+", text)]
        for said in call_ids or [reply.text]:
            self._answered.setdefault(said, []).append(parts)
        if request.api == "responses":
            self._kept[body.get("conversation") or whole["id"]] = history + whole["output"]
        return whole, events

    def _new_id(self, prefix):
        return f"{prefix}_{next(self._numbers)}"


def _in_order(replies):
    remaining = iter(replies)

    def next_reply(request):
        reply = next(remaining, None)
        _require(reply is not None, "the script has no reply left")
        return reply

    return next_reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        wire, api = self.server.wire, APIS.get(self.path.partition("?")[0])
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            _require(api, f"no such endpoint: {self.path}")
            request = Request(api, json.loads(sent))
            whole, events = wire.answer(request)
        except Exception as error:  # A 400 for a script's own fault too: clients retry a 500.
            complaint = str(error) if isinstance(error, Rejected) else repr(error)
            wire.rejections.append(complaint)
            detail = {"type": "invalid_request_error", "message": complaint}
            self._send(400, "application/json", json.dumps({"type": "error", "error": detail}))
            return
        if not request.body.get("stream"):
            self._send(200, "application/json", json.dumps(whole))
        elif api == "chat":
            frames = [f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]]
            self._send(200, "text/event-stream", "".join(frames))
        else:
            frames = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
            self._send(200, "text/event-stream", "".join(frames))

    def _send(self, status, content_type, text):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
