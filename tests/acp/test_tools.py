"""Permissions, the editor's buffers and folders, and its MCP servers."""

import json
import os
import sys

import pytest

from support.acp import PERMISSION, READ, WRITE, choose
from support.mcp_server import SCRIPT
from tercet.actors.testing import call

BUFFERS = {"fs": {"readTextFile": True, "writeTextFile": True}}


def write(path="a.txt", content="a"):
    return call("write_file", path=path, content=content)


def offered(prompt):
    return {"write_file", "edit_file", "shell"} & {tool.name for tool in prompt.tools}


async def test_by_default_nothing_can_be_changed_even_by_a_subagent(edit, folder):
    script = write(), call("subagent", name="w", prompt="Run"), call("shell", command="touch b")
    async with edit(*script, "No.", "No.", approvals={"allow": ["*"]}) as editor:
        assert editor.options["mode"]["currentValue"] == "read-only"
        await editor.prompt()
    assert not any(map(offered, editor.model.prompts)) and list(folder.iterdir()) == []
    assert "read-only" in editor.model.results[0]


async def test_a_call_is_shown_with_its_diff_or_command_before_the_question(edit, folder):
    (folder / "a.txt").write_text("old")
    script = [write(content="new"), call("shell", command="echo '```'")], "Done."
    async with edit(*script) as editor:
        await editor.set("mode", "ask")
        editor.handlers[PERMISSION] = choose("allow-once")
        await editor.prompt()
    path = str(folder / "a.txt")
    change, command = (
        editor.updates_between(0, editor.frames.index(request)).calls[number]
        for number, request in enumerate(editor.asked(PERMISSION))
    )
    assert (change["kind"], change["status"]) == ("edit", "pending")
    assert change["locations"] == [{"path": path}]
    assert change["content"] == [{"type": "diff", "path": path, "oldText": "old", "newText": "new"}]
    assert (command["kind"], command["title"]) == ("execute", "echo '```'")
    assert editor.updates.calls[1]["content"][0]["content"]["text"].startswith("````\n```\n")
    assert (folder / "a.txt").read_text() == "new"


@pytest.mark.parametrize(
    "handler",
    [
        choose("reject-once"),
        choose("allow"),
        lambda _: {"outcome": {"outcome": "other", "optionId": "allow-once"}},
        lambda _: None,
        lambda _: {}["an error"],
    ],
)
async def test_only_an_allow_option_that_was_offered_approves(edit, folder, handler):
    async with edit(write(), "Not done.", tools=["all"]) as editor:
        editor.handlers[PERMISSION] = handler
        assert await editor.prompt() == "end_turn"
    assert (list(folder.iterdir()), editor.updates.calls[0]["status"]) == ([], "failed")


async def test_always_covers_that_file_for_the_session_but_not_in_read_only_mode(edit, folder):
    script = write(), "1", write(content="b"), write("other"), "2", write(content="c"), "3"
    async with edit(*script, write(content="d"), "4", tools=["all"]) as editor:
        editor.handlers[PERMISSION] = choose("allow-always")
        await editor.prompt()
        await editor.load(editor.id, "session/resume")
        await editor.prompt()
        await editor.set("mode", "read-only")
        await editor.prompt()
        assert (len(editor.asked(PERMISSION)), (folder / "a.txt").read_text()) == (2, "b")
        await editor.new()
        await editor.prompt()
        assert len(editor.asked(PERMISSION)) == 3


async def test_accepting_edits_still_asks_about_commands_and_obeys_deny_rules(edit, folder):
    calls = [write(), write("kept"), call("shell", command="touch b")]
    async with edit(calls, "Done.", approvals={"deny": ["write_file(kept)"]}) as editor:
        editor.handlers[PERMISSION] = choose("reject-once")
        await editor.set("mode", "accept-edits")
        await editor.prompt()
    assert [each["params"]["toolCall"]["title"] for each in editor.asked(PERMISSION)] == ["touch b"]
    assert os.listdir(folder) == ["a.txt"]


async def test_a_change_of_mode_holds_from_the_next_step(edit, folder):
    def switch(mode, then):
        async def line(prompt):
            await editor.set("mode", mode)
            return then

        return line

    script = switch("accept-edits", call("list_files")), write(), switch("read-only", write("b"))
    async with edit(*script, "Done.") as editor:
        await editor.prompt()
    assert [bool(offered(prompt)) for prompt in editor.model.prompts] == [False, True, True, False]
    assert os.listdir(folder) == ["a.txt"]


async def test_a_request_that_an_operator_has_answered_is_withdrawn(edit):
    async with edit(write(), "Done.", tools=["all"]) as editor:
        id = await editor.start()
        request = await editor.open_request(PERMISSION)
        await editor.runtime.decide((await editor.runtime.approvals())[0].id, "allow")
        assert await editor.stop_reason(id) == "end_turn"
    assert editor.withdrawn == [request["id"]]


@pytest.mark.parametrize("terminal", [False, True])
async def test_a_commands_output_is_live_and_a_cancel_ends_its_process(edit, terminal):
    def live():
        for update in editor.updates.of("tool_call_update"):
            shown = update.get("_meta", {}).get("terminal_output") or update.get("content")
            if "pid=" in json.dumps(shown):
                return json.dumps(shown).partition("pid=")[2].partition(";")[0]

    command = "echo pid''=$$';'; exec sleep 600"
    offers = {"_meta": {"terminal_output": terminal}}
    async with edit(call("shell", command=command), offers=offers, tools=["all"]) as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        id = await editor.start()
        pid = int(await editor.until(live))
        await editor.cancel()
        assert await editor.stop_reason(id) == "cancelled"
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    (first,), (last,) = editor.updates.of("tool_call"), editor.updates.calls
    if terminal:
        assert (first["title"], list(first["_meta"])) == (command, ["terminal_info"])
        assert (last["content"][0]["type"], list(last["_meta"])) == ("terminal", ["terminal_exit"])
    else:
        assert "terminal" not in json.dumps(editor.updates)


def lend(editor, buffers):
    editor.handlers[READ] = lambda params: {"content": buffers[params["path"]]}
    editor.handlers[WRITE] = lambda params: buffers.update({params["path"]: params["content"]})
    editor.handlers[PERMISSION] = choose("allow-once")


def change(path="a.txt"):
    return call("edit_file", path=path, old_text="one", new_text="two")


async def test_reads_and_writes_go_through_unsaved_buffers(edit, folder):
    for name in "a.txt", "closed.txt":
        (folder / name).write_text("saved\n")
    buffers = {str(folder / "a.txt"): "one\n", str(folder / ".env"): "SECRET"}
    reads = [call("read_file", path=name) for name in ("a.txt", "closed.txt", ".env")]
    async with edit(reads, [change(), write("new/b")], "Done.", offers=BUFFERS) as editor:
        lend(editor, buffers)
        await editor.set("mode", "accept-edits")
        await editor.prompt()
    assert editor.model.results[:2] == ["1\tone", "1\tsaved"]
    assert "off limits" in editor.model.results[2]
    assert (buffers[str(folder / "a.txt")], buffers[str(folder / "new/b")]) == ("two\n", "a")
    assert (folder / "a.txt").read_text() == "saved\n"


async def test_what_the_user_types_while_deciding_is_not_overwritten(edit, folder):
    (folder / "a.txt").write_text("one")
    buffers = {(path := str(folder / "a.txt")): "one"}
    async with edit(change(), "Done.", offers=BUFFERS, tools=["all"]) as editor:
        lend(editor, buffers)
        editor.handlers[PERMISSION] = lambda p: (
            buffers.update({path: "!"}) or choose("allow-once")(p)
        )
        await editor.prompt()
    assert buffers[path] == "!" and "changed while this call waited" in editor.model.results[0]


@pytest.mark.parametrize(
    ("writes", "saved", "buffer"),
    [
        (False, b"\xef\xbb\xbfone\r\nend\r\n", "one\nend\n"),
        (True, b"one caf\xe9\n", "one caf\ufffd\n"),
        (True, "one\n".encode("utf-16"), "garbage"),
    ],
)
async def test_what_a_buffer_hides_of_its_file_is_kept(edit, folder, writes, saved, buffer):
    (file := folder / "a.txt").write_bytes(saved)
    offers = {"fs": {"readTextFile": True, "writeTextFile": writes}}
    async with edit(change(), "Done.", offers=offers, tools=["all"]) as editor:
        lend(editor, {str(file): buffer})
        await editor.prompt()
    assert file.read_bytes() == saved.replace(b"one", b"two").replace(b"o\0n\0e", b"t\0w\0o")


async def test_a_write_that_the_editor_refuses_is_not_made_behind_its_back(edit, folder):
    async with edit(write(), "Done.", offers=BUFFERS, tools=["all"]) as editor:
        lend(editor, {})
        editor.handlers[WRITE] = lambda _: {}["refused"]
        await editor.prompt()
    assert "The editor did not write" in editor.model.results[0] and os.listdir(folder) == []


async def test_nor_is_a_read_that_it_refuses(edit, folder):
    (folder / "AGENTS.md").write_text("private")
    async with edit(call("read_file", path="AGENTS.md"), "Done.", offers=BUFFERS) as editor:
        editor.handlers[READ] = lambda _: {"not": "content"}
        assert await editor.prompt() == "end_turn"
    assert "The editor did not give" in editor.model.results[0]
    assert "private" not in str(editor.model.prompts[-1].messages)


@pytest.mark.parametrize("silent", [READ, WRITE])
async def test_a_cancel_does_not_wait_for_the_editor_and_leaves_no_lock(edit, folder, silent):
    (folder / "a.txt").write_text("one")
    buffers = {str(folder / "a.txt"): "one"}
    async with edit(change(), change(), "Done.", offers=BUFFERS, tools=["all"]) as editor:
        lend(editor, buffers)
        del editor.handlers[silent]
        id = await editor.start()
        request = await editor.open_request(silent)
        await editor.cancel()
        assert (await editor.stop_reason(id), editor.withdrawn) == ("cancelled", [request["id"]])
        lend(editor, buffers)
        await editor.prompt()
    assert list(buffers.values()) == ["two"]


async def test_a_session_works_in_its_own_folders_and_no_others(edit, tmp_path, folder):
    main, extra = tmp_path.resolve() / "main", tmp_path.resolve() / "extra"
    for each in main, extra, folder:
        each.mkdir(exist_ok=True)
        (each / "a.txt").write_text("one")
    calls = [change(), change(str(extra / "a.txt")), change(str(folder / "a.txt"))]
    async with edit([*calls, call("grep", pattern="two", path=str(extra))], "Done.") as editor:
        await editor.new(cwd=str(main), additionalDirectories=[str(extra)])
        await editor.set("mode", "accept-edits")
        await editor.prompt()
    assert [(each / "a.txt").read_text() for each in (main, extra, folder)] == ["two", "two", "one"]
    assert str(extra / "a.txt") in editor.model.results[3]
    assert str(extra) in editor.model.prompts[0].system


async def test_the_editors_mcp_servers_run_and_those_that_fail_are_reported_once(edit):
    secret = [{"name": "TOKEN", "value": "hunter2-hunter2"}]
    blurting = "import os, sys; sys.exit(os.environ['TOKEN'])"
    servers = [
        {"name": "good", "command": sys.executable, "args": [SCRIPT], "env": secret},
        {"name": "dying", "command": sys.executable, "args": ["-c", blurting], "env": secret},
        {"name": "missing", "command": "/no/such/program", "args": [], "env": []},
        {"name": "old", "type": "sse", "url": "http://127.0.0.1:9", "headers": []},
    ]
    script = [call("mcp__good__echo", text="Hi"), call("mcp__good__about")], "Done.", "Again."
    async with edit(*script, offers={"session": {"notices": {}}}) as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        await editor.new(mcpServers=servers)
        assert await editor.prompt() == "end_turn"
        notices = " ".join(notice["title"] for notice in editor.updates.of("notice"))
        assert [server["name"] in notices for server in servers] == [False, True, True, True]
        echoed, about = editor.model.results
        await editor.prompt()
        assert editor.updates.of("notice") == []
        await editor.ask("session/close", sessionId=editor.id)
        with pytest.raises(ProcessLookupError):
            os.kill(json.loads(about)["pid"], 0)
    assert "Hi" in echoed and "hunter2" not in notices
