"""A driver for a store that has no agents of its own. It runs the roles in a plain loop."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ccs_core.calls import Guard, GuardedAgent
from ccs_core.conformance.driver import Driver, Role
from ccs_core.conformance.model import Call, Message, Tool


class StoreDriver(Driver):
    """Only the scenarios on its `memory` run: the others would test this loop, and no more."""

    has_agents = False

    def memory_tools(self) -> Sequence[Tool]:
        """Those of a role that has the memory."""
        return ()

    def run(self, roles: Sequence[Role]) -> None:
        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(self._run, roles))

    def delegate(self, helper: Role) -> Call:
        return Call("ask_helper", {})

    def _run(self, role: Role) -> str:
        guard = None if self.options is None else Guard(**self.options)
        agent = guard.agent(role.name, session=role.conversation) if guard else None
        messages = [Message("user", "Go.")]
        while True:
            if agent and (notice := agent.before_model_call(one.text for one in messages)):
                messages[-1] = messages[-1]._replace(text=f"{messages[-1].text}\n{notice}")
            if isinstance(reply := role.model.respond(messages), str):
                if agent:
                    agent.end_run()
                return reply
            with ThreadPoolExecutor(len(reply)) as pool:
                results = list(pool.map(partial(self._call, role, agent), reply))
            messages += [Message("assistant", repr(reply)), *(Message("tool", r) for r in results)]

    def _call(self, role: Role, agent: GuardedAgent | None, call: Call) -> str:
        tools = {tool.__name__: tool for tool in (*role.tools, *self.memory_tools())}
        if role.helper:
            tools["ask_helper"] = partial(self._run, role.helper)
        if agent is None:
            return tools[call.tool](**call.arguments)
        with agent.tool_call(call.tool, arguments=call.arguments) as running:
            if not running.refusal:
                running.result = tools[call.tool](**call.arguments)
        return running.refusal or str(running.result)
