"""The official client against the real commands, over stdio and over WebSocket."""

import itertools
import os
import signal

import pytest

from support.acp import Refusal
from support.acp_official import OfficialEditor
from support.model_server import Call, Failure, ModelServer, Reply, results_in
from support.process import TERCET, clean_environment, eventually

EVERYTHING = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "elicitation": {"form": {}},
    "session": {"notices": {}},
    "subagents": {},
}
_names = itertools.count()


@pytest.fixture
def model():
    with ModelServer() as model:
        yield model
        assert model.refusals == []


@pytest.fixture
def official(sdk):
    if sdk is None:
        pytest.skip("the ACP SDK is not installed; `make test` installs it")
    yield sdk
    sdk("hang_up")


@pytest.fixture
def spawn(official, model, tmp_path, folder):
    def spawn(*arguments):
        keys = {"DEEPSEEK_BASE_URL": model.base_url, "DEEPSEEK_API_KEY": model.api_key}
        command, name = [TERCET, "acp", *arguments], next(_names)
        pid = official("spawn", name, command, clean_environment(tmp_path, **keys), folder)
        editor = OfficialEditor(official, name, EVERYTHING)
        editor.pid = pid
        return editor

    return spawn


@pytest.fixture(params=["stdio", "websocket"])
def editor(request, official, spawn, serve, model, folder):
    if request.param == "stdio":
        return spawn("--tools", "all")
    env = {"TERCET_TOKEN": "caller-token", "TERCET_OPERATOR_TOKEN": "operator-token"}
    server = serve("--tools", "all", "--workspace", folder, model=model, env=env)
    url, name = server.url.replace("http", "ws") + "/acp", next(_names)
    official("connect", name, url, "operator-token")
    return OfficialEditor(official, name, EVERYTHING)


def calling(name, /, **arguments):
    return Reply(reasoning="Next.", tool_calls=[Call(name, arguments)])


def test_a_whole_session(editor, model, folder):
    editor.new(folder)
    model.script(Reply(["Hel", "lo"], reasoning="Greet."))
    link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    embedded = {"type": "resource", "resource": {"uri": "file:///b", "text": "b"}}
    assert editor.prompt("Hi", link, embedded) == "end_turn"
    assert editor.updates.messages("agent_thought_chunk") == ["Greet."]
    assert editor.updates.said == "Hello" and editor.updates.of("usage_update")

    assert editor.choose("model", "deepseek/deepseek-flash")["model"] == "deepseek/deepseek-flash"
    assert editor.choose("reasoning_effort", "max")["reasoning_effort"] == "max"
    model.script("A dot.")
    editor.prompt("See", {"type": "image", "mimeType": "image/png", "data": "cG5n"})
    sent = model.requests[-1]
    assert (sent["model"], sent["reasoning_effort"]) == ("deepseek-flash", "max")

    model.script(calling("todo_write", todos=[{"content": "Ask", "status": "pending"}]))
    model.script(calling("ask_user", question="Colour?"), "Good.")
    editor.prompt("Ask me", form={"answer": "Blue"})
    assert editor.asked == [{"message": "Colour?"}] and editor.updates.of("plan")
    assert results_in(model.requests[-1])[-1] == "Blue"

    for choice, status in ("reject_once", "failed"), ("allow_always", "completed"):
        model.script(calling("shell", command="echo ran >> log"), "Done.")
        editor.prompt("Run", permission=choice)
        assert (editor.asked[0]["title"], editor.updates.calls[0]["status"]) == (
            "echo ran >> log",
            status,
        )
    model.script(calling("shell", command="echo ran >> log"), "Done.")
    editor.prompt("Again")
    assert (editor.asked, (folder / "log").read_text()) == ([], "ran\nran\n")

    model.script(calling("subagent", name="w", prompt="Write"))
    model.script(calling("write_file", path="a", content="a"), "Written.", "Done.")
    editor.prompt("Delegate", permission="allow_once")
    child = editor.updates.of("subagent_update")[0]["sessionId"]
    assert (editor.asked[0]["in"], editor.updates.within(child).said) == (child, "Written.")
    assert (folder / "a").read_text() == "a"

    model.script(stalled := Reply(["So", "far"], stall_after=1))
    assert editor.prompt("Go on", cancel_at="agent_message_chunk") == "cancelled"
    assert stalled.hung_up.wait(30)

    model.script(Failure(402, "Insufficient Balance"))
    with pytest.raises(Refusal, match=r"(?i)balance"):
        editor.prompt("More")
    assert editor.prompt("/board") == "end_turn"
    model.script("A summary.")
    assert editor.prompt("/compact") == "end_turn"

    session = {"session_id": editor.id}
    editor.call("set_session_title", title="Mine", **session)
    editor.call("close_session", **session)
    assert [each["title"] for each in editor.call("list_sessions")["sessions"]] == ["Mine"]
    options = editor.call("load_session", cwd=folder, **session)["configOptions"]
    assert (options[0]["currentValue"], editor.asked) == ("deepseek/deepseek-flash", [])
    assert editor.updates.messages()[:4] == ["Hello", "A dot.", "Colour?", "Good."]
    editor.call("resume_session", cwd=folder, **session)
    assert editor.updates.messages() == []
    editor.call("delete_session", **session)
    assert editor.call("list_sessions")["sessions"] == []


def test_processes_share_their_sessions_one_at_a_time_and_a_kill_loses_none(spawn, model, folder):
    first, second = spawn(), spawn()
    first.new(folder)
    second.id, session = first.id, {"session_id": first.id, "cwd": folder}
    (folder / "a").write_text("saved")
    model.script(calling("read_file", path="a"), "Read.")
    first.prompt("One", buffers={str(folder / "a"): "unsaved"})
    assert results_in(model.requests[-1]) == ["1\tunsaved"]
    with pytest.raises(Refusal, match=f"open in .*process {first.pid}"):
        second.call("load_session", **session)
    first.call("close_session", session_id=first.id)
    second.call("load_session", **session)
    second.prompt("Two")
    second.call("close_session", session_id=first.id)
    first.call("resume_session", **session)

    model.respond = lambda body: os.kill(first.pid, signal.SIGKILL) or "Never heard."
    with pytest.raises(Refusal):
        first.prompt("Three")

    def load():
        try:
            return second.call("load_session", **session)
        except Refusal:
            return None

    eventually(load)
    assert second.updates.messages("user_message_chunk") == ["One", "Two", "Three"]
    model.script("Still here.")
    assert (second.prompt("Four"), second.updates.said) == ("end_turn", "Still here.")
