"""A model's turns, made as an adapter would make them, with the ready-made tools."""

import json

from ccs_core.calls import Guard, memory_tools

TOOLS = {tool.name.removeprefix("memory_"): tool for tool in memory_tools()}


class Model:
    def __init__(self, core, name="ana", **options):
        self.agent = Guard(core=core, **options).agent(name)
        self.notice = None

    def call(self, tool, *, sibling=False, **arguments):
        """One turn of one call, or with `sibling` a further call of the same turn."""
        if not sibling:
            self.notice = self.agent.before_model_call()
        name, run = (tool.__name__, tool) if callable(tool) else (TOOLS[tool].name, TOOLS[tool].run)
        with self.agent.tool_call(name, arguments=arguments) as call:
            result = call.refusal or run(**arguments)
        return call.refusal or result

    def read(self, key="plan"):
        return self.call("read", key=key)

    def write(self, content, key="plan", **how):
        return self.call("write", key=key, content=content, **how)


def refused(result):
    return result.startswith("Not saved:")


def offered(refusal):
    """The data on the line after a refusal's instruction."""
    return json.loads(refusal.splitlines()[1])
