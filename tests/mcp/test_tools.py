import re
import subprocess
import sys
from functools import partial

import msgspec
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from support.mcp_server import HttpServer
from tercet.actors.agent.tool import ToolError
from tercet.transports.mcp import McpSettings
from tercet.transports.mcp.naming import tool_name

MEDLEY = """words
[image, image/png, 3 bytes: not shown]
[audio, audio/wav, 2 bytes: not shown]
[resource note://a]
a note
[resource note://b, binary, 4 bytes: not shown]
[link to c at note://c]
{"count":6}"""


@pytest.fixture(params=["stdio", "stdio --legacy", "http", "http --legacy"])
def settings(request, harness):
    wire, *flags = request.param.split()
    if wire == "stdio":
        yield harness.stdio(*flags)
    else:
        with HttpServer(*flags) as server:
            yield McpSettings(url=server.url)


async def test_the_protocol_works_on_each_wire_and_in_each_era(harness, settings):
    """One test for all of it, because a server takes a second to start."""
    async with harness.open(s=settings) as mcp:
        assert mcp.status()["s"]["state"] == "starting"
        tools = await harness.tools()
        assert mcp.status() == {"s": {"state": "up", "tools": 11, "restarts": 0, "lastError": None}}
        assert list(tools) == sorted(tools)
        echo = tools["mcp__s__echo"]
        assert (echo.spec.description, echo.spec.parameters["required"]) == (
            "Say it back.",
            ["text"],
        )
        assert (echo.approval, echo.repeatable, echo.company) == ("before", False, "alone")

        assert await harness.call("echo", text="héllo\n") == "héllo\n"
        assert await harness.call("medley") == MEDLEY
        assert await harness.call("pad", size=2_000_000) == "x" * 2_000_000
        with pytest.raises(ToolError, match="no luck"):
            await harness.call("fail", reason="no luck")

        assert await harness.call("count", to=20) == "counted"
        assert harness.shown == [f"[{number}/20] counting\n" for number in range(1, 21)]

        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(harness.call, "wait", path=str(harness.trace)))
            await harness.until(harness.traced)
            assert await harness.call("echo", text="meanwhile") == "meanwhile"
            nursery.cancel_scope.cancel()
        await harness.until(lambda: harness.traced() == ["started", "cancelled"])

        await harness.call("grow", name="dotted.name")
        await harness.until(lambda: mcp.status()["s"]["tools"] == 12)
        (grown,) = (await harness.tools()).keys() - tools.keys()
        assert await harness.call(grown.removeprefix("mcp__s__"), text="new") == "new"
        assert (mcp.problems(), mcp.status()["s"]["restarts"]) == ([], 0)

    with pytest.raises(ToolError, match=r"not made.*stopped"):
        await echo.run(harness, {"text": "late"})


async def test_a_trusted_server_needs_no_approval_and_gets_only_its_own_environment(
    harness, monkeypatch
):
    monkeypatch.setenv("USER", "from the real environment")
    (harness.folder / "inner").mkdir()
    settings = harness.stdio(trusted=True, env={"OWN": "given"}, cwd=harness.folder / "inner")
    async with harness.open({"HOME": "/nowhere", "CLOUD_KEY": "private"}, s=settings):
        tools = await harness.tools()
        about = await harness.about()
    traits = {name: (t.approval, t.repeatable, t.company) for name, t in tools.items()}
    assert traits["mcp__s__echo"] == ("never", True, "parallel")
    assert traits["mcp__s__append"] == ("never", False, "alone")
    assert (about["env"]["HOME"], about["env"]["OWN"]) == ("/nowhere", "given")
    assert not about["env"].keys() & {"CLOUD_KEY", "USER"}
    assert (about["cwd"], about["group"]) == (str(harness.folder / "inner"), about["pid"])


names = st.text("a_-.é ", max_size=4) | st.text("ab", min_size=30, max_size=80)


@given(st.sets(st.tuples(names, names)))
def test_names_are_valid_and_distinct_and_no_server_has_anothers_prefix(pairs):
    named = {tool_name(server, tool): server for server, tool in pairs}
    assert len(named) == len(pairs)
    for name, server in named.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        assert {other for other, _ in pairs if name.startswith(tool_name(other, ""))} == {server}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({}, "exactly one"),
        ({"command": "x", "url": "http://127.0.0.1"}, "exactly one"),
        ({"command": "x", "headers": {"A": "hunter2"}}, "goes with `url`"),
        ({"url": "http://127.0.0.1", "env": {"A": "hunter2"}}, "go with `command`"),
        ({"url": "127.0.0.1/hunter2"}, "http://"),
        ({"url": "http://127.0.0.1", "headers": {"A": "hunter2\n"}}, "header A"),
        ({"url": "http://127.0.0.1", "headers": {"A: hunter2": ""}}, "a name in"),
        ({"command": "x", "call_timeout": 0}, "call_timeout"),
        ({"command": "x", "trust": True}, "unknown field"),
    ],
)
def test_bad_settings_are_refused_without_quoting_values(table, complaint):
    with pytest.raises(msgspec.ValidationError, match=complaint) as caught:
        msgspec.convert(table, McpSettings)
    assert "hunter2" not in str(caught.value)


def test_settings_print_without_their_secrets():
    local = McpSettings(command="x", env={"A": "hunter2"})
    remote = McpSettings(url="http://me:hunter2@127.0.0.1/?k=hunter2", headers={"A": "hunter2"})
    assert "hunter2" not in f"{local!r} {remote}"


def test_without_servers_the_sdk_is_never_imported():
    program = """
import pathlib, sys, trio
from tercet.transports.mcp import open_mcp_servers
async def main():
    async with open_mcp_servers({}, environment={}, cwd=pathlib.Path()) as mcp:
        print(await mcp.tools(), "mcp" in sys.modules)
trio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] False\n"
