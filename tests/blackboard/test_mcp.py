"""`tercet mcp`, driven by the official client."""

import json

import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters

from support.a2a import open_site
from support.process import TERCET, clean_environment

KEY = {"topic": "t", "key": "k"}


def attach(folder, url, *arguments, **options):
    command = StdioServerParameters(
        command=TERCET,
        args=["mcp", "--url", url, *arguments],
        env=clean_environment(folder),
        cwd=folder,
    )
    return Client(command, read_timeout_seconds=30, **options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_another_makers_agent_shares_the_board(tmp_path, waiting, mode):
    async with (
        open_site() as site,
        attach(tmp_path, site.url, "--workspace", "w", "--author", "ann", mode=mode) as mcp,
    ):
        board = site.runtime.board("w")
        tools = {tool.name: tool for tool in (await mcp.list_tools()).tools}
        assert list(tools) == ["peer_publish", "peer_read", "peer_await", "peer_broadcast"]
        assert tools["peer_await"].description.startswith("Wait until")
        assert tools["peer_broadcast"].input_schema["required"] == ["sender", "message"]

        published = await mcp.call_tool("peer_publish", {**KEY, "payload_json": '{"a": null}'})
        assert published.content[0].text == json.dumps(published.structured_content, indent=2)
        entry = await board.read("t", "k")
        assert (entry.payload, entry.author) == ({"a": None}, "ann")
        assert (await mcp.call_tool("peer_read", KEY)).structured_content["payload"] == {"a": None}
        said = await mcp.call_tool("peer_broadcast", {"sender": "", "message": "hello"})
        assert said.structured_content["status"] == "broadcasted"

        refused = await mcp.call_tool("peer_read", {"topic": 5})
        assert refused.is_error
        assert refused.content[0].text == "peer_read: `topic` must be a string, not number."
        with pytest.raises(MCPError, match="no tool"):
            await mcp.call_tool("peer_erase", {})

        async def wait():
            awaited = await mcp.call_tool("peer_await", {"topic": "t", "key": "later"})
            assert awaited.structured_content["payload"] == 2

        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wait)
                await waiting(1)
                nursery.cancel_scope.cancel()
            await waiting(0)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wait)
                await waiting(1)
                await board.publish("t", "later", 2)


async def test_it_starts_before_the_server_does(tmp_path, serve):
    server = serve("--mode", "echo")
    server.kill()
    async with attach(tmp_path, server.url) as mcp:
        refused = await mcp.call_tool("peer_await", KEY)
        assert refused.is_error
        assert refused.content[0].text.startswith(f"peer_await: Cannot reach {server.url}")
        serve("--mode", "echo", "--port", server.url.rpartition(":")[2])
        assert not (await mcp.call_tool("peer_read", KEY)).is_error


def test_it_writes_only_frames_and_ends_with_stdin_even_during_a_wait(start):
    process = start("mcp")

    def send(**frame):
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")
        process.stdin.flush()

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    send(id=1, method="initialize", params=hello | {"clientInfo": {"name": "t", "version": "1"}})
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "tercet"
    send(method="notifications/initialized")
    forever = {**KEY, "timeout_seconds": 1000}
    send(id=2, method="tools/call", params={"name": "peer_await", "arguments": forever})
    send(id=3, method="tools/call", params={"name": "peer_read", "arguments": KEY})
    assert json.loads(process.stdout.readline())["id"] == 3
    rest, complaints = process.communicate(timeout=30)
    assert (process.returncode, complaints) == (0, b"")
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in rest.splitlines())
