"""What a client of `/acp` may do, and what only the operator may."""

import os
import sys
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from support.a2a import open_site
from support.acp import HANG, PERMISSION, Refusal, Stream, StreamingModel, choose
from tercet.actors.testing import call
from tercet.runtime import Settings

SERVER = {"tokens": {"ada": "ada-token", "bob": "bob-token"}, "operator_token": "operator-token"}


@pytest.fixture
def site(folder, attach):
    @asynccontextmanager
    async def site(*script, **settings):
        model = StreamingModel(*script)
        settings = Settings(workspace=folder, server=SERVER, **settings)
        async with open_site(settings, agent=None, models=model) as site:
            site.model, site.acp = model, site.url.replace("http", "ws").rstrip("/") + "/acp"
            site.editor = lambda who: attach(lambda stream: relay(site.acp, who, stream), FILES)
            yield site

    return site


FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}


async def relay(url, who, stream):
    headers = [("Authorization", f"Bearer {who}-token")]
    async with open_websocket_url(url, extra_headers=headers) as ws, trio.open_nursery() as nursery:

        async def downstream():
            with suppress(ConnectionClosed, trio.BrokenResourceError):
                while True:
                    await stream.send_all((await ws.get_message()).encode() + b"\n")

        nursery.start_soon(downstream)
        await ws.send_message(b"binary frames are ignored")
        async for data in stream:
            for line in data.splitlines():
                await ws.send_message(line.decode())
        nursery.cancel_scope.cancel()


def write(path):
    return call("write_file", path=path, content="a")


@pytest.mark.parametrize(
    ("headers", "status"),
    [([], 401), ([("Authorization", "Bearer ada-token"), ("Origin", "https://example.org")], 403)],
)
async def test_strangers_and_web_pages_are_kept_out(site, headers, status):
    async with site() as server:
        with pytest.raises(ConnectionRejected) as caught:
            async with open_websocket_url(server.acp, extra_headers=headers):
                pass
    assert caught.value.status_code == status


@pytest.mark.parametrize("who", ["ada", "operator"])
async def test_a_client_gets_the_servers_tools_and_workspace_and_starts_nothing(
    site, folder, tmp_path, who
):
    (tmp_path / "outside").write_text("outside")
    (folder / "inside").write_text("inside")
    program = {"name": "mine", "command": sys.executable, "args": ["-c", "open('ran', 'w')"]}
    calls = [call("read_file", path=path) for path in ("inside", str(tmp_path / "outside"))]
    async with site([*calls, write("a")], "Done.", tools=["read"]) as s, s.editor(who) as editor:
        assert editor.agent["agentCapabilities"]["mcpCapabilities"] == {"http": False}
        with pytest.raises(Refusal, match="own workspace"):
            await editor.new(additionalDirectories=[str(tmp_path)])
        await editor.new(cwd=str(tmp_path), mcpServers=[program])
        with pytest.raises(Refusal):
            await editor.set("mode", "ask")
        await editor.prompt()
    inside, outside, written = s.model.results
    assert (inside, os.listdir(folder)) == ("1\tinside", ["inside"])
    assert "outside the workspace" in outside and "no tool" in written
    assert "starts no program" in editor.updates.said


async def test_a_caller_neither_approves_nor_loosens_the_mode(site, folder):
    async with site(write("a"), "Done.", tools=["all"]) as server, server.editor("ada") as editor:
        await editor.new()
        with pytest.raises(Refusal):
            await editor.set("mode", "accept-edits")
        id = await editor.start()
        with trio.fail_after(30):
            while not (approvals := await server.runtime.approvals()):
                await trio.sleep(0.01)
        assert os.listdir(folder) == []
        await server.runtime.decide(approvals[0].id, "allow")
        assert await editor.stop_reason(id) == "end_turn"
    assert (editor.asked(PERMISSION), os.listdir(folder)) == ([], ["a"])


async def test_the_operator_does_both(site, folder):
    script = write("a"), "Done.", write("b"), "Done."
    async with site(*script, tools=["all"]) as server, server.editor("operator") as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        await editor.new()
        await editor.prompt()
        await editor.set("mode", "accept-edits")
        await editor.prompt()
    assert (len(editor.asked(PERMISSION)), sorted(os.listdir(folder))) == (1, ["a", "b"])


async def test_working_in_a_subfolder_does_not_move_the_operators_rules(site, folder):
    (folder / "kept").mkdir()
    rules = {"allow": ["write_file"], "deny": ["write_file(kept/*)"]}
    async with site(write("a"), "Done.", tools=["all"], approvals=rules) as server:
        async with server.editor("ada") as editor:
            await editor.new(cwd=str(folder / "kept"))
            await editor.prompt()
        assert "forbid" in server.model.results[0] and os.listdir(folder / "kept") == []


async def test_sessions_and_boards_belong_to_their_caller(site):
    async with site("Hi.") as server, server.editor("ada") as ada, server.editor("bob") as bob:
        await server.runtime.board(caller="ada").publish("plans", "today", 1)
        await ada.new()
        assert await bob.listed() == []
        with pytest.raises(Refusal, match="no such session"):
            await bob.load(ada.id)
        await bob.cancel()
        await bob.ask("session/delete", sessionId=ada.id)
        await bob.new()
        for editor in ada, bob:
            await editor.prompt("/board")
        assert "plans" in ada.updates.said and "plans" not in bob.updates.said
        assert await ada.prompt() == "end_turn"


async def test_a_dropped_socket_cancels_its_turn(site):
    async with site(Stream("So far", HANG)) as server:
        async with server.editor("ada") as editor:
            await editor.new()
            await editor.start()
            await editor.until(lambda: editor.updates.said)
        (task,) = await server.runtime.tasks(caller="ada")
        assert (await server.runtime.wait(task.id, caller="ada")).state == "canceled"
