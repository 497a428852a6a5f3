"""An MCP server over stdio, whose tool can only refuse in words."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("deployer", log_level="CRITICAL")


@server.tool()
def deploy(plan: str) -> str:
    if plan == "refuse me":
        raise ValueError("Not saved: the plan has changed.")
    return f"Deployed {plan}."


if __name__ == "__main__":
    server.run()
