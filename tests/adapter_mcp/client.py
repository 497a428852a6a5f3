"""The SDK's real client, on 1.x and 2.x, behind blocking calls."""

import os
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import NamedTuple

from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


class Answer(NamedTuple):
    text: str
    failed: bool = False


class Client:
    def __init__(self, portal, session):
        self.portal, self.session = portal, session

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(partial(self._call, tool, arguments))

    def call(self, tool, **arguments):
        return self.start(tool, **arguments).result()

    async def _call(self, tool, arguments):
        result = (await self.session.call_tool(tool, arguments)).model_dump(by_alias=True)
        return Answer("\n".join(part["text"] for part in result["content"]), result["isError"])

    def tools(self):
        listed = self.portal.call(self.session.list_tools).model_dump(by_alias=True)
        return {tool["name"]: tool for tool in listed["tools"]}


@contextmanager
def connect(command, *arguments):
    server = StdioServerParameters(command=command, args=list(map(str, arguments)))

    @asynccontextmanager
    async def session():
        with open(os.devnull, "w") as quiet:
            async with stdio_client(server, quiet) as streams, ClientSession(*streams) as opened:
                await opened.initialize()
                yield opened

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(session()) as opened:
        yield Client(portal, opened)


def ccs_mcp(root, *options):
    return connect(sys.executable, "-m", "ccs_core.cli", "mcp", "--root", root, *options)
