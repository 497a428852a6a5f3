"""An MCP server for a folder of memory files: `ccs mcp --root DIR`."""
