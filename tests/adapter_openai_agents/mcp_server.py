"""An MCP server whose one tool has an outside effect."""

from pathlib import Path

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("deployer")


@server.tool()
def deploy(plan: str) -> str:
    """Deploy a plan."""
    with Path("deployed.txt").open("a") as file:
        print(plan, file=file)
    return "Deployed."


if __name__ == "__main__":
    server.run()
