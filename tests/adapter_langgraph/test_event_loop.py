"""`langgraph dev` runs factories and graphs under blockbuster, which fails a blocking call."""

import asyncio
import gc
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite.aio import AsyncSqliteStore
from langgraph.types import CachePolicy, Command, interrupt

from ccs_adapters.langgraph import CCSStore, CoherenceMiddleware, coherent, memory_tools, opening
from ccs_core import CoherenceAdapterCore, InvalidInput
from tests.adapter_langgraph.support import ASK, KEY, NS, after, call, peer_adds, script, thread
from tests.adapter_langgraph.world import TOOLS, builder
from tests.support.processes import exit_code_of


@pytest.fixture(autouse=True)
def no_garbage():
    """An earlier test's core would be closed by whichever thread collects it."""
    opening._opened_last.clear()
    gc.collect()


FACTORIES = {
    "graph": lambda build, store: coherent(build(store=store)),
    "twice": lambda build, store: coherent(coherent(build(store=store)), retries=1),
    "supplied store": lambda build, store: coherent(build()).copy({"store": store}),
    "wrapped store": lambda build, store: coherent(build(store=coherent(store))),
    "middleware": lambda build, store: build(store=CCSStore(), middleware=[CoherenceMiddleware()]),
}


async def serve(factory, store):
    """Two requests, each with a graph of its own and a conflict."""
    saver = InMemorySaver()

    def build(**options):
        return create_agent(model, [*TOOLS, *memory_tools()], checkpointer=saver, **options)

    for _ in range(2):
        stale = after(lambda: peer_adds(get_store()), call("write_plan", new=["mine"]))
        model = script(call("read_plan"), stale, call("memory_append", key="k", content="x"))
        with blockbuster_ctx():
            await FACTORIES[factory](build, store).ainvoke(ASK, thread())
        assert model.statuses[-3:] == ["success", "error", "success"]


@pytest.mark.parametrize("factory", FACTORIES)
def test_an_async_factory_and_its_runs_do_not_block(factory):
    asyncio.run(serve(factory, InMemoryStore()))


def serve_from_sqlite():
    async def main():
        async with AsyncSqliteStore.from_conn_string("store.db") as store:
            await store.setup()
            await serve("graph", store)

    asyncio.run(main())


def test_nor_do_the_first_in_a_process_with_a_store_on_disk():
    assert exit_code_of(serve_from_sqlite) == 0


def test_nor_do_caches_tasks_and_resumes():
    @task(cache_policy=CachePolicy())
    async def load():
        return await get_store().aget(NS, KEY) is not None

    @entrypoint(InMemorySaver(), store=InMemoryStore(), cache=InMemoryCache())
    async def flow(_):
        await get_store().aget(NS, KEY)
        await get_store().aput(NS, KEY, {"found": await load(), "answer": interrupt("?")})
        return (await get_store().aget(NS, KEY)).value

    async def main():
        with blockbuster_ctx():
            await coherent(flow).ainvoke(1, thread())
            return await flow.ainvoke(Command(resume="yes"), thread())

    assert asyncio.run(main()) == {"found": False, "answer": "yes"}


def test_a_second_ledger_is_still_an_error_at_once(core):
    async def factory(store, other):
        coherent(store, core=core)
        coherent(store, core=other)

    with pytest.raises(InvalidInput, match="Two ledgers"):
        asyncio.run(factory(InMemoryStore(), CoherenceAdapterCore("memory://")))


def test_options_are_still_checked_at_once():
    async def factory():
        coherent(builder("read").compile(store=InMemoryStore()), sesion="s")

    with pytest.raises(InvalidInput, match="sesion"):
        asyncio.run(factory())
    assert not Path(".ccs").exists()
