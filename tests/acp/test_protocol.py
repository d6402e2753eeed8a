"""What a conformance suite asks of any agent. `Editor.check` adds the rules that always hold."""

import base64
import json

import pytest

from support.acp import HANG, Refusal, Stream, text
from support.agents import puppet
from tercet.actors import declare
from tercet.actors.model import Image, ModelNotConfigured
from tercet.actors.testing import ScriptedModel
from tercet.transports import channels
from tercet.transports.acp import SignIn

PICTURE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"png").decode()}


async def refusal(request):
    with pytest.raises(Refusal) as caught:
        await request
    return caught.value


@pytest.mark.parametrize("more", [{"protocolVersion": 1}, {"protocolVersion": 65535, "info": {}}])
async def test_any_version_is_answered_with_ours_and_who_we_are(edit, more):
    async with edit(offers=None) as editor:
        assert (await refusal(editor.new())).code == -32600
        answer = await editor.ask("initialize", **more)
    assert (answer["protocolVersion"], answer["agentInfo"]["name"]) == (1, "tercet")
    assert answer["authMethods"] == []


async def test_ids_are_echoed_and_only_requests_are_answered(edit):
    async with edit() as editor:
        await editor.send(method="_unknown")
        await editor.send(method="session/list")
        await editor.send(method="session/cancel", params={"sessionId": "unknown"})
        await editor.send(method="session/cancel", params={})
        await editor.send(method="$/cancel_request", params={"requestId": "unknown"})
        await editor.send(id=999, result={})
        ids = ["1", "", 0, -5, 2**53 + 1]
        for id in ids:
            await editor.send(id=id, method="session/list", params={"_meta": {"a": 1}, "new": 1})
            assert len((await editor.answer(id))["sessions"]) == 1
    assert [frame["id"] for frame in editor.frames if "method" not in frame][2:] == ids


async def test_bad_lines_get_errors_and_the_connection_goes_on(edit, monkeypatch):
    assert channels.MAX_LINE_BYTES == 64 << 20
    monkeypatch.setattr(channels, "MAX_LINE_BYTES", 1 << 20)
    async with edit("Fine.") as editor:
        for line in b"{no", b'"\xff"', b"[]", b"7", b"", b"[" * 100_000, b"x" * (3 << 20):
            await editor.send_line(line)
        assert await editor.prompt("x" * 200_000) == "end_turn"
    codes = [frame["error"]["code"] for frame in editor.responses(None)]
    assert codes == [-32700, -32700, -32600, -32600, -32600, -32600]


async def test_half_an_emoji_does_not_leave_a_prompt_unanswered(edit):
    async with edit("Fine.") as editor:
        assert await editor.prompt("\ud83d, \U0001f600 and \\ud83d") == "end_turn"
        assert editor.model.prompts[0].messages[-1].text == "\ufffd, \U0001f600 and \\ud83d"


async def test_bad_requests_get_their_codes_and_change_nothing(edit, folder):
    async with edit("Fine.") as editor:
        session, cwd = {"sessionId": editor.id}, str(folder)
        for method in "_mine", "session/fork", "session/set_mode", "logout":
            assert (await refusal(editor.ask(method))).code == -32601
        for method, params in [
            ("authenticate", {"methodId": "key"}),
            ("session/new", {}),
            ("session/new", {"cwd": "relative"}),
            ("session/new", {"cwd": f"{cwd}/missing"}),
            ("session/new", {"cwd": cwd, "additionalDirectories": ["relative"]}),
            ("session/new", {"cwd": cwd, "systemPrompt": {"mode": "append", "content": []}}),
            ("session/load", {**session, "cwd": "relative"}),
            ("session/list", {"cursor": "made up"}),
            ("session/set_title", {**session, "title": " \n"}),
            ("session/set_config_option", {**session, "configId": "model", "value": "a/b"}),
            ("session/set_config_option", {**session, "configId": "a\nb", "value": "c"}),
            ("session/set_config_option", {**session, "configId": "mode", "value": True}),
            ("session/prompt", {**session, "prompt": [text(" ")]}),
            ("session/prompt", {**session, "prompt": [{**PICTURE, "type": "audio"}]}),
            ("session/prompt", {**session, "prompt": [{**PICTURE, "mimeType": "image/x"}]}),
        ]:
            assert (await refusal(editor.ask(method, **params))).code == -32602, (method, params)
        assert await editor.prompt() == "end_turn"
        assert len(await editor.listed()) == 1


async def test_unknown_and_closed_sessions_are_not_found_yet_may_be_closed_and_deleted(edit):
    async with edit() as editor:
        assert await editor.ask("session/close", sessionId=editor.id) == {}
        for id in editor.id, "unknown", "\0":
            for method, params in [
                ("session/prompt", {"prompt": [text("Hi")]}),
                ("session/set_config_option", {"configId": "mode", "value": "ask"}),
                ("session/close", None),
                ("session/delete", None),
                ("session/delete", None),
                ("session/load", {"cwd": editor.cwd}),
                ("session/resume", {"cwd": editor.cwd}),
                ("session/set_title", {"title": "T"}),
            ]:
                if params is None:
                    assert await editor.ask(method, sessionId=id) == {}
                else:
                    error = await refusal(editor.ask(method, sessionId=id, **params))
                    assert (error.code, error.data) == (-32002, {"sessionId": id})


async def test_a_session_is_named_before_its_commands_come(edit):
    async with edit() as editor:
        await editor.until(lambda: editor.updates)
        assert editor.frames[1]["result"]["sessionId"] == editor.updates[0]["in"]
        commands = editor.updates[0]["availableCommands"]
        assert [command["name"] for command in commands] == ["compact", "board"]


async def test_sessions_are_apart_and_one_that_works_holds_up_no_other(edit):
    async with edit(Stream("First", HANG), "Second") as editor:
        first, busy = editor.id, await editor.start("One")
        await editor.until(lambda: editor.updates.said)
        assert await editor.new() not in (first, "")
        assert await editor.prompt("Two") == "end_turn"
        assert editor.updates.within(editor.id).said == "Second"
        assert [message.text for message in editor.model.prompts[-1].messages] == ["Two"]
        assert editor.responses(busy) == []


async def test_all_advertised_content_reaches_the_model(edit):
    link = {"type": "resource_link", "name": 'a "b"', "uri": "file:///a"}
    embedded = {"type": "resource", "resource": {"uri": "file:///b.py", "text": "x = 1"}}
    async with edit("Seen.") as editor:
        advertised = editor.agent["agentCapabilities"]["promptCapabilities"]
        assert advertised == {"image": True, "embeddedContext": True}
        assert await editor.prompt("See ", "this", link, embedded, PICTURE) == "end_turn"
        await editor.load(editor.id)
    (message,) = editor.model.prompts[0].messages
    assert message.text == (
        'See this\n[resource_link name="a \\"b\\"" uri="file:///a"]\n\n'
        '<file name="file:///b.py">\nx = 1\n</file>'
    )
    assert message.images == (Image(b"png", "image/png"),)
    replayed = [chunk["content"] for chunk in editor.updates.of("user_message_chunk")]
    assert replayed[1:] == [embedded, PICTURE]


async def test_images_are_not_advertised_if_nothing_could_see_them(edit):
    @declare(accepts=["text/plain"])
    async def reader(turn):
        await turn.say("Read.")

    for choice in {"models": ScriptedModel()}, {"agent": reader}:
        async with edit(**choice) as editor:
            assert not editor.agent["agentCapabilities"]["promptCapabilities"]["image"]
            assert (await refusal(editor.prompt("See", PICTURE))).code == -32602


@pytest.mark.parametrize("terminal", [False, True])
async def test_signing_in_is_offered_only_with_a_terminal_and_ends_the_refusals(edit, terminal):
    keys, missing = [], ModelNotConfigured("Set the key.")

    async def answer(prompt):
        return "In." if "read" in keys else missing

    sign_in = SignIn(("--login",), lambda: keys.append("read") if keys else None)
    async with edit(answer, answer, offers={"auth": {"terminal": terminal}}, sign_in=sign_in) as e:
        assert [method["args"] for method in e.agent["authMethods"]] == [["--login"]] * terminal
        error = await refusal(e.prompt())
        assert (error.code, str(error)) == (-32000 if terminal else -32603, "Set the key.")
        keys.append("stored")
        assert await e.ask("authenticate", methodId="key") == {}
        assert await e.prompt() == "end_turn"


async def test_an_editor_that_reads_slowly_gets_whole_frames_in_order(edit):
    async with edit(agent=puppet) as editor:
        receiving = editor.stream.receive_stream
        whole = receiving.receive_some
        receiving.receive_some = lambda size=None: whole(97)
        await editor.prompt("chunks 300")
    assert editor.updates.said == "".join(f"{number} " for number in range(300))


async def test_requests_sent_just_before_the_end_are_still_answered(edit):
    async with edit(offers=None) as editor:
        await editor.post("initialize", protocolVersion=1)
        await editor.post("session/new", cwd=editor.cwd)
        await editor.stream.send_all(
            json.dumps({"jsonrpc": "2.0", "id": 9, "method": "_"}).encode()
        )
        await editor.stream.send_eof()
        assert "sessionId" in await editor.answer(2)
        assert (await refusal(editor.answer(9))).code == -32601
