"""An adapter and a conformance driver for a plain Python agent loop.

Run the suite on it with `python -m examples.own_framework`.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from inspect import signature
from typing import Unpack

from ccs_core.calls import Guard, GuardOptions
from ccs_core.conformance import Call, Driver, Message, Role, check


# The framework: all that an adapter needs is a seam before the model, and one around a tool.
class Agent:
    def __init__(self, name, model, tools: Sequence[Callable[..., str]], window=None):
        self.name, self.model, self.window = name, model, window
        self.tools = {tool.__name__: tool for tool in tools}
        self.messages: list[Message] = []

    def prepare(self, messages: list[Message]) -> None:
        pass

    def call_tool(self, call: Call) -> str:
        return self.tools[call.tool](**call.arguments)

    def run(self, text: str = "Do your task.") -> str:
        """Each run goes on with the same conversation."""
        messages = self.messages
        messages.append(Message("user", text))
        while True:
            if self.window:
                del messages[1 : -self.window]
            self.prepare(messages)
            reply = self.model(messages)
            if isinstance(reply, str):
                return reply
            messages.append(Message("assistant", repr(reply)))
            with ThreadPoolExecutor(len(reply)) as pool:
                messages += [Message("tool", text) for text in pool.map(self.call_tool, reply)]


# The adapter.
def coherent(agent: Agent, **options: Unpack[GuardOptions]) -> Agent:
    guard = Guard(**options)
    guard.check_tools(
        (name, {argument: {} for argument in signature(tool).parameters})
        for name, tool in agent.tools.items()
    )
    guarded = guard.agent(agent.name)  # It lasts as long as the agent's messages do.
    call_tool, run = agent.call_tool, agent.run

    def prepare(messages: list[Message]) -> None:
        notice = guarded.before_model_call(message.text for message in messages)
        if notice and messages[-1].role == "tool":  # Some providers let no user follow a tool.
            messages[-1] = Message("tool", f"{messages[-1].text}\n\n{notice}")
        elif notice:
            messages.append(Message("user", notice))

    def guarded_call(call: Call) -> str:
        with guarded.tool_call(call.tool, arguments=call.arguments) as running:
            if not running.refusal:
                running.result = call_tool(call)
        return running.refusal or str(running.result)

    def guarded_run(*arguments: str) -> str:
        guarded.begin_run()
        try:
            return run(*arguments)
        finally:
            guarded.end_run()

    agent.prepare, agent.call_tool, agent.run = prepare, guarded_call, guarded_run
    return agent


# The driver.
class LoopDriver(Driver):
    wrap = staticmethod(coherent)

    def run(self, roles: Sequence[Role]) -> None:
        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(lambda agent: agent.run(), map(self.build, roles)))

    def build(self, role: Role) -> Agent:
        def ask_helper() -> str:
            return self.build(role.helper).run()

        agent = Agent(role.name, role.model.respond, [*role.tools, ask_helper], role.window)
        if self.options is None:
            return agent
        return self.wrap(agent, **self.options, session=role.conversation)

    def delegate(self, helper: Role) -> Call:
        return Call("ask_helper", {})


if __name__ == "__main__":
    from examples import own_framework  # Other processes find the driver by its module's name.

    results = check(own_framework.LoopDriver)
    for result in results:
        print(f"{result.scenario} ({result.surface}): {result.verdict} {result.reason}")
    sys.exit(any(result.status == "failed" for result in results))
