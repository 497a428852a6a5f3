import asyncio
import re
import zlib

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow
from autogen_core.memory import (
    ListMemory,
    Memory,
    MemoryContent,
    MemoryMimeType,
    MemoryQueryResult,
    UpdateContextResult,
)
from autogen_core.models import SystemMessage
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen.driver import ScriptedClient
from ccs_core.conformance import Call, ScriptedModel


def run(awaitable):
    return asyncio.run(asyncio.wait_for(awaitable, 60))


def call(tool, **arguments):
    return Call(tool, arguments)


def client(*steps):
    """A model that takes one step for each prompt, and says "Done." after the last.

    A step is a call, a list of calls, a reply, or a function from the prompt to one of those.
    Functions run on a thread of their own, while the model "thinks".
    """

    def script():
        for step in steps:
            reply = step(model.prompts[-1]) if callable(step) else step
            yield [reply] if isinstance(reply, Call) else reply

    model = ScriptedModel(script())
    return ScriptedClient(model)


def after(action, step):
    """A step before which `action` happens: the model has its prompt, and has not answered."""

    def take(prompt):
        done = action()
        if asyncio.iscoroutine(done):
            run(done)
        return step(prompt) if callable(step) else step

    return take


def think() -> str:
    """Take a moment."""
    return "Go on."


def agent(name, *steps, tools=(), **options):
    if "workbench" not in options:
        options["tools"] = [think, *tools]
    options.setdefault("max_tool_iterations", 10)
    return AssistantAgent(name, client(*steps), **options)


def prompts(assistant):
    return assistant._model_client.model.prompts


def results(assistant):
    return [bare(result) for prompt in prompts(assistant) for result in prompt.results]


def bare(result):
    """Without the notices and new memory that ride in a result."""
    return re.split(r"\n\n(\[memory\]|Added to the memory|=== CANVAS|\nRelevant memory)", result)[0]


def snapshots(prompt):
    return [message.text for message in prompt.messages[1:] if message.role == "system"]


def side_by_side(*agents):
    graph = DiGraphBuilder()
    for each in agents:
        graph.add_node(each)
    return GraphFlow(list(agents), graph.build())


def canvas(**files):
    memory = TextCanvasMemory()
    for name, text in files.items():
        memory.canvas.add_or_update_file(name, text)
    return memory


def editor(name, memory, *steps, tools=(), **options):
    tools = [memory.get_update_file_tool(), memory.get_apply_patch_tool(), *tools]
    return agent(name, *steps, tools=tools, memory=[memory], **options)


def update(text, filename="plan"):
    return call("update_file", filename=filename, new_content=text)


def adding(line):
    """A step that rewrites the plan as the prompt shows it, with one more line."""

    def take(prompt):
        shown = prompt.text.rpartition("File: plan (rev")[2].partition("):\n")[2]
        shown = shown.partition("\n\n")[0]
        return update("".join(f"{each}\n" for each in [*shown.splitlines(), line]))

    return take


def plan(memory):
    return memory.canvas.get_latest_content("plan")


def fact(text):
    return MemoryContent(content=text, mime_type=MemoryMimeType.TEXT)


def listed(*facts):
    return ListMemory(memory_contents=[fact(text) for text in facts])


def tools_over(memory):
    async def remember(text: str) -> str:
        """Add a fact."""
        await memory.add(fact(text))
        return "Saved."

    async def wipe() -> str:
        """Clear the memory."""
        await memory.clear()
        return "Cleared."

    async def forget(word: str) -> str:
        """Forget the facts that have a word."""
        listed = hasattr(memory, "content")
        entries = memory.content if listed else (await memory.query(word)).results
        keep = [entry for entry in entries if word not in entry.content]
        await memory.clear()
        for entry in keep:
            await memory.add(entry)
        return "Forgotten."

    return [remember, wipe, forget]


def keeper(name, memory, *steps, tools=()):
    return agent(name, *steps, memory=[memory], tools=[*tools_over(memory), *tools])


class Own(Memory):
    def __init__(self, entries=None):
        self.entries = [] if entries is None else entries

    async def update_context(self, model_context):
        found = await self.query("")
        text = " | ".join(entry.content for entry in found.results)
        await model_context.add_message(SystemMessage(content=f"Known: {text}"))
        return UpdateContextResult(memories=found)

    async def query(self, query, cancellation_token=None, **kwargs):
        return MemoryQueryResult(results=self.entries)

    async def add(self, content, cancellation_token=None):
        if content not in (await self.query("")).results:
            self.entries.append(content)

    async def clear(self):
        self.entries.clear()

    async def close(self):
        pass


class Slow(Own):
    async def add(self, content, cancellation_token=None):
        await asyncio.sleep(0)
        await super().add(content)
        return len(self.entries)


def embed(text):
    """A bag of words, so that texts which share words are close."""
    vector = [0.01] * 32
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % 32] += 1
    return vector


def chroma(path, before_embedding=lambda texts: None):
    from autogen_ext.memory import chromadb as memory
    from chromadb import EmbeddingFunction

    class Embedder(EmbeddingFunction):
        def __init__(self):
            pass

        def __call__(self, input):
            before_embedding(input)
            return [embed(text) for text in input]

    return memory.ChromaDBVectorMemory(
        memory.PersistentChromaDBVectorMemoryConfig(
            persistence_path=str(path),
            k=10,
            embedding_function_config=memory.CustomEmbeddingFunctionConfig(function=Embedder),
        )
    )


def held(memory):
    return sorted(entry.content for entry in run(memory.query("anything")).results)
