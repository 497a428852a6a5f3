import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ccs_adapters.mem0 import coherent
from ccs_adapters.mem0.scripted import scripted_memory

KIM = {"filters": {"user_id": "kim"}}


async def on_one_thread(call):
    """A local Qdrant is not made for the threads that mem0 would use side by side."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    return await call


class App:
    """Calls a `Memory` or an `AsyncMemory` alike. Its model finds the facts that it is given."""

    def __init__(self, kind, core, folder=".", **options):
        self.prompts, self.replies, self.thinking = [], [], []
        self.memory = scripted_memory(Path(folder).absolute(), self._respond, kind)
        if core:
            coherent(self.memory, core=core, **options)

    def _respond(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0)
        if self.thinking:
            self.thinking.pop(0)()
        if isinstance(reply, Exception):
            raise reply
        return (
            reply
            if isinstance(reply, str)
            else json.dumps({"memory": [{"text": f} for f in reply]})
        )

    def __getattr__(self, method):
        def call(*args, **kwargs):
            result = getattr(self.memory, method)(*args, **kwargs)
            return asyncio.run(on_one_thread(result)) if inspect.iscoroutine(result) else result

        return call

    def learn(self, *facts, reply=None, user="kim"):
        self.replies.append(facts if reply is None else reply)
        return [one["id"] for one in self.add(" ".join(facts), user_id=user)["results"]]

    def texts(self, user="kim"):
        (rows, _) = self.memory.vector_store.list(filters={"user_id": user})
        return sorted(row.payload["data"] for row in rows)
