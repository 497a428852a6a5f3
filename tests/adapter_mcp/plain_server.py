"""An MCP filesystem server that knows nothing of ledgers, with the official one's tool names."""

import sys
from pathlib import Path

from ccs_adapters.mcp.seams import new_server

ROOT = Path(sys.argv[1])
server = new_server("files", "Plain files.")


@server.tool()
def read_text_file(path: str) -> str:
    return (ROOT / path).read_text()


@server.tool()
def write_file(path: str, content: str) -> str:
    (ROOT / path).write_text(content)
    return f"Successfully wrote to {path}"


@server.tool()
def edit_file(path: str, edits: list[dict[str, str]]) -> str:
    text = read_text_file(path)
    for edit in edits:
        text = text.replace(edit["oldText"], edit["newText"], 1)
    return write_file(path, text)


@server.tool()
def move_file(source: str, destination: str) -> str:
    (ROOT / source).rename(ROOT / destination)
    return f"Successfully moved {source} to {destination}"


server.run("stdio")
