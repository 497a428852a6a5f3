import asyncio

from pydantic_ai import Agent

from ccs_adapters.pydantic_ai.scripted import scripted_model
from ccs_core import guard_store
from ccs_core.conformance import Call


def read(key="plan"):
    return Call("read", {"key": key})


def write(text, key="plan"):
    return Call("write", {"key": key, "text": text})


class Notes(dict):
    def tools(self):
        async def read(key: str) -> str:
            return self.get(key, "(nothing)")

        async def write(key: str, text: str) -> str:
            self[key] = text
            return "Saved."

        async def add(key: str, fact: str) -> str:
            return await write(key, f"{self.get(key, '')}\n{fact}".strip())

        return [read, write, add]

    def declared(self, core):
        uses = {"reads": {"read": "key"}, "writes": {"write": "key", "add": "key"}}
        return {"core": core, "stores": guard_store(self, core=core).tools(**uses)}

    def peer_adds(self):
        self["plan"] += "\neggs"


def agent_with(tools=(), model=None, name="ana", **settings):
    return Agent(model and scripted_model(model.arespond), name=name, tools=tools, **settings)


def run(agent, model=None, text="Go.", **options):
    return asyncio.run(agent.run(text, model=model and scripted_model(model.arespond), **options))
