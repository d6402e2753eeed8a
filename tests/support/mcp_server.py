"""A real MCP server, built with the official SDK.

    python mcp_server.py [--http PORT] [--legacy] [--json] [--token TOKEN]

It speaks over stdio, or with `--http` on loopback (0 picks a port), and then prints its URL.
`--legacy` knows only the `initialize` handshake of before 2026. `--json` answers without event
streams, and `--token` demands that bearer token.

From a test: `command=sys.executable, args=(SCRIPT,)`, or `with HttpServer() as server: server.url`.
The tools are the functions in `build`, listed five to a page. Paths are files to leave traces in.
"""

import argparse
import os
import socket
import subprocess
import sys

SCRIPT = __file__
_PAGE = 5


class HttpServer:
    def __init__(self, *flags):
        self._flags = flags
        self._port = 0

    def start(self):
        """After a `kill`, on the same port."""
        command = [sys.executable, SCRIPT, "--http", str(self._port), *self._flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        self._port = int(self.url.removesuffix("/mcp").rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def build(legacy):
    import anyio
    from mcp import types
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    class PagedServer(MCPServer):
        async def _handle_list_tools(self, ctx, params):
            tools = (await super()._handle_list_tools(ctx, params)).tools
            end = int((params and params.cursor) or 0) + _PAGE
            cursor = str(end) if end < len(tools) else None
            return types.ListToolsResult(tools=tools[end - _PAGE : end], next_cursor=cursor)

    server = PagedServer("fixture", log_level="CRITICAL")

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def echo(text: str) -> str:
        """Say it back."""
        return text

    @server.tool()
    def append(path: str, line: str) -> str:
        """Add a line to a file."""
        with open(path, "a") as file:
            print(line, file=file)
        return "appended"

    @server.tool()
    def fail(reason: str) -> str:
        """Answer with `isError`."""
        raise ToolError(reason)

    @server.tool()
    def about() -> dict:
        """This process's pid, group, folder and environment."""
        return {
            "pid": os.getpid(),
            "group": os.getpgrp(),
            "cwd": os.getcwd(),
            "env": {**os.environ},
        }

    @server.tool()
    def medley() -> types.CallToolResult:
        """One of each kind of content."""
        note = types.TextResourceContents(uri="note://a", text="a note")
        blob = types.BlobResourceContents(uri="note://b", blob="AAAAAA==")
        content = [
            types.TextContent(text="words"),
            types.ImageContent(data="AAAA", mime_type="image/png"),
            types.AudioContent(data="AAA=", mime_type="audio/wav"),
            types.EmbeddedResource(resource=note),
            types.EmbeddedResource(resource=blob),
            types.ResourceLink(name="c", uri="note://c"),
        ]
        return types.CallToolResult(content=content, structured_content={"count": 6})

    @server.tool(structured_output=False)
    def pad(size: int) -> str:
        """That many characters."""
        return "x" * size

    @server.tool()
    async def count(to: int, ctx: Context) -> str:
        """Report progress."""
        for number in range(1, to + 1):
            await ctx.report_progress(number, to, "counting")
        return "counted"

    @server.tool()
    async def wait(path: str) -> str:
        """Write `started`, and `cancelled` once it is."""
        append(path, "started")
        try:
            await anyio.sleep_forever()
        finally:
            append(path, "cancelled")

    @server.tool()
    async def die(path: str, last_words: str = "") -> str:
        """Write `dying`, and exit with status 3 without an answer."""
        append(path, "dying")
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)

    @server.tool()
    async def grow(name: str, ctx: Context) -> str:
        """Offer `echo` under another name too, and announce that."""
        server.add_tool(echo, name=name)
        await (ctx.session.send_tool_list_changed() if legacy else ctx.notify_tools_changed())
        return "grown"

    @server.tool()
    def spawn() -> int:
        """Start a child that ignores SIGTERM and holds stderr open, and give its pid."""
        script = "trap '' TERM; echo; exec sleep 120"
        child = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
        child.stdout.readline()
        return child.pid

    return server


def _serve_stdio(server, legacy):
    import anyio
    from mcp.server.runner import serve_loop
    from mcp.server.stdio import stdio_server

    async def handshake_only():
        async with stdio_server() as streams:
            await serve_loop(server._lowlevel_server, *streams, lifespan_state=None)

    anyio.run(handshake_only if legacy else server.run_stdio_async)


def _serve_http(server, options):
    import uvicorn
    from starlette.responses import Response

    inner = server.streamable_http_app(json_response=options.json)

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        handler = inner
        if options.legacy and headers.get(b"mcp-method") == b"server/discover":
            handler = Response(status_code=400)
        bearer = f"Bearer {options.token}".encode()
        if options.token and headers and headers.get(b"authorization") != bearer:
            handler = Response(status_code=401)
        await handler(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", options.http))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--http", type=int)
    parser.add_argument("--token")
    for flag in ("--legacy", "--json"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    server = build(options.legacy)
    if options.http is None:
        _serve_stdio(server, options.legacy)
    else:
        _serve_http(server, options)


if __name__ == "__main__":
    main()
