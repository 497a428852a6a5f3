"""The stock file tools that an AutoGen agent can have: an MCP server's, and LangChain's."""

from autogen_core.tools import StaticWorkbench, Workbench

from ccs_adapters.autogen import seams
from ccs_core.kit import StockTool, stock


def stock_tool(workbench: Workbench, name: str) -> StockTool | None:
    if isinstance(workbench, StaticWorkbench):
        tool = seams.tools_by_name(workbench).get(name)
        if stock.is_a(tool, "autogen_ext", "McpToolAdapter"):
            return stock.filesystem_server(getattr(tool, "name", None), stock.command_in(tool))
        return stock.langchain_toolkit(seams.langchain_tool_in(tool))
    if stock.is_a(workbench, "autogen_ext", "McpWorkbench"):
        served_as = seams.name_on_server(workbench, name)
        return stock.filesystem_server(served_as, stock.command_in(workbench))
    return None
