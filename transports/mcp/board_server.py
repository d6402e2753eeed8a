"""The peer tools as an MCP server on stdin and stdout, for other makers' agents."""

import inspect
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tercet.actors.agent.tool import schema_of
from tercet.actors.board import Board
from tercet.actors.board.operations import PEER_OPERATIONS, Await, Operation, Read
from tercet.actors.kernel import Refused

from ..jsonrpc import INVALID_PARAMS

_TOOLS = {f"peer_{kind.verb}": kind for kind in PEER_OPERATIONS}


async def serve_board(board: Board) -> None:
    """Until stdin ends."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*tool) for tool in _TOOLS.items()])

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in _TOOLS:
            raise MCPError(INVALID_PARAMS, f"There is no tool {params.name[:100]!r}.")
        try:
            result = await board.perform(_TOOLS[params.name].parse(params.arguments or {}))
        except Refused as error:
            complaint = types.TextContent(text=f"{params.name}: {error}")
            return types.CallToolResult(content=[complaint], is_error=True)
        text = msgspec.json.format(msgspec.json.encode(result), indent=2).decode()
        return types.CallToolResult(
            content=[types.TextContent(text=text)], structured_content=msgspec.to_builtins(result)
        )

    server: Server[Any] = Server("tercet", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _described(name: str, kind: type[Operation[Any]]) -> types.Tool:
    schema = {key: value for key, value in schema_of(kind).items() if key != "description"}
    return types.Tool(
        name=name,
        description=inspect.getdoc(kind),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=issubclass(kind, Read | Await)),
    )
