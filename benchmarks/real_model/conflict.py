"""One conflict. The model's read and its stale write are staged, and the rest is its own."""

import json
from typing import NamedTuple

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard, memory_tools

TOOLS = ("memory_read", "memory_write", "memory_edit")
MOST_CALLS = 4


class Outcome(NamedTuple):
    both_kept: bool
    calls: int
    """From the refusal until a write passed with no remark, or the model stopped."""
    named: bool
    """`core.unsaved()` or the doctor has something to say."""
    messages: list


def meet(task, ask):
    """`ask(messages, schema)` gives the model's next call, or None if it could not finish one."""
    with CoherenceAdapterCore("memory://") as core:
        chat, peer = _Chat(core, task.request), core.agent("bob")
        peer.write(task.key, task.base)
        chat.call("memory_read", {"key": task.key})
        chat.begin_turn()
        peer.write(task.key, task.theirs)
        mine = task.mine if isinstance(task.mine, str) else json.dumps(task.mine)
        if chat.call("memory_write", {"key": task.key, "content": mine}):
            raise AssertionError(f"The stale write of {task.key} was not refused.")
        calls = 0
        while calls < MOST_CALLS:
            chat.begin_turn()
            call, calls = ask(chat.messages, chat.schema), calls + 1
            if call is None or call["name"] == "done" or chat.call(call["name"], call["arguments"]):
                break
        stored = peer.read(task.key).value
        text = stored if isinstance(stored, str) else json.dumps(stored)
        kept = type(stored) is type(task.base) and all(part in text for part in task.wanted)
        kept = kept and not any(part in text for part in task.unwanted)
        return Outcome(kept, calls, bool(core.unsaved() or core.doctor().findings), chat.messages)


class _Chat:
    def __init__(self, core, request):
        self._agent = Guard(core=core).agent("ana")
        self._tools = {tool.name: tool for tool in memory_tools(core) if tool.name in TOOLS}
        fields = {name: list(tool.arguments.model_fields) for name, tool in self._tools.items()}
        offered = [f"{n}({', '.join(fields[n])}): {t.description}" for n, t in self._tools.items()]
        rules = "Carry out the user's request. Answer with one tool call in JSON. The tools are:"
        system = "\n".join([rules, *offered, "done(): Say that the request is carried out."])
        self.messages = [
            {"role": "system", "content": system},
            {"role": "user", "content": request},
        ]
        self.schema = {
            "anyOf": [
                _object(
                    name={"const": name},
                    arguments=_object(**{field: {"type": "string"} for field in names}),
                )
                for name, names in {**fields, "done": []}.items()
            ]
        }
        self.begin_turn()

    def begin_turn(self):
        if notice := self._agent.before_model_call(m["content"] for m in self.messages):
            self.messages[-1]["content"] += f"\n\n{notice}"

    def call(self, name, arguments):
        """Returns whether it saved something, with nothing more to say."""
        with self._agent.tool_call(name, arguments=arguments) as running:
            result = self._tools[name].run(**arguments)
        result = running.refusal or result
        asked = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        self.messages += [
            {"role": "assistant", "content": asked},
            {"role": "user", "content": f"Result of {name}: {result}"},
        ]
        return result.startswith("Saved") and "\n" not in result


def _object(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}
