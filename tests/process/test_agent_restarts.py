"""Turns of the built-in agent, across `kill -9` and deploys of the real process.

One server is stopped with a task at each boundary of a turn, and the next has to finish them all.
"""

import json
import signal
import sys

import pytest
import trio

from support import mcp_server
from support.a2a import reply, state, status_text
from support.model_server import Call, ModelServer, Reply, Roles, results_in, text_of
from support.process import eventually

OPERATOR = {"Authorization": "Bearer operator-token"}
TOOLS = '''
import os, signal
from pathlib import Path

import trio

from tercet.actors import tool


@tool(read_only=True)
async def look(name: str) -> str:
    """It ends only once there is a file `go`."""
    with open(name, "a") as file:
        file.write("x")
    while not Path("go").exists():
        await trio.sleep(0.01)
    return "looked"


@tool(read_only=True)
def crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
'''
SETTINGS = """
shutdown_timeout = 0
extra_tools = ["tools.py:look", "tools.py:crash"]
server.operator_token = "operator-token"
approvals.allow = ["shell(sh *)"]
"""
MCP = f"""
[mcp.peer]
command = {json.dumps(sys.executable)}
args = [{json.dumps(mcp_server.SCRIPT)}]
trusted = true
"""
UNKNOWN = "outcome is unknown"


@pytest.fixture
def model():
    with ModelServer() as model:
        model.respond = Roles()
        yield model
        assert model.refusals == []


@pytest.fixture
def start(serve, model, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    yield lambda more="", **options: serve(
        "--tools", "all", model=model, config=SETTINGS + more, **options
    )
    (tmp_path / "go").touch()  # A command outlives a server that was killed.


def mark(name, *, wait=False):
    """A command that adds one character to a file each time it runs."""
    waiting = "; until [ -e go ]; do sleep 0.05; done" * wait
    return Call("shell", {"command": f"sh -c 'printf x >> {name}{waiting}'"})


def saying(text, *calls):
    return Reply(text, reasoning="Hmm.", tool_calls=calls)


def hire(role):
    return Call("subagent", {"name": role, "prompt": role})


def text_after(events):
    """What a client shows that applies each event as it comes."""
    text = ""
    for event in events:
        if event["kind"] == "task":
            text = reply(event) if event.get("artifacts") else ""
        elif event["kind"] == "artifact-update":
            text = text * event["append"] + event["artifact"]["parts"][0]["text"]
    return text


async def approvals(client):
    with trio.fail_after(30):
        while True:
            response = await client.http.get("/admin/approvals", headers=OPERATOR)
            if pending := response.json()["approvals"]:
                return pending
            await trio.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "deploy"])
async def test_every_boundary_of_a_turn_outlasts_a_restart(start, model, tmp_path, number):
    def runs(name):
        return len((tmp_path / name).read_text()) if (tmp_path / name).exists() else 0

    def stalling(text, deltas):
        """Stalls the first time. The second time it waits for the test, and then says "Two."."""
        first, second = Reply(text, stall_after=deltas), Reply(["T", "wo."], hold_after=1)
        stalls.append(first)
        endings.append(second)
        return lambda body: second if first.paused.is_set() else first

    def ending():
        endings.append(held := Reply(["T", "wo."], hold_after=1))
        return held

    stalls, endings = [], []
    ask = Call("ask_user", {"question": "Where?"})
    scripts = {
        "first stream": [stalling(["Wro", "ng"], 1)],
        "later stream": [saying("One.", mark("streamed")), stalling(["Wro", "ng"], 1)],
        "after a result": [saying("One.", mark("done")), stalling("Wrong", 0)],
        "in a read": [saying("One.", Call("look", {"name": "read"}), mark("unbegun")), ending()],
        "in a command": [saying("One.", mark("begun", wait=True), mark("next")), ending()],
        "in MCP": [saying("One.", Call("mcp__peer__wait", {"path": "mcp"})), ending()],
        "approval": [saying("One.", Call("shell", {"command": "printf x >> asked"})), ending()],
        "subagents": [saying("One.", hire("quick"), hire("slow")), ending()],
        "question": [saying("One.", mark("before"), ask), ending()],
    }
    slow = [mark("slow"), mark("slower", wait=True), "Slow."]
    model.respond.update(scripts, quick=[mark("quick"), "Quick."], slow=slow)

    server, heard = start(MCP), {}
    async with server.client() as client:
        for name in scripts:
            async with client.streaming(name) as events:
                seen = await events.take(1)
                while not text_after(seen).endswith("Wro" if "stream" in name else "One."):
                    seen.append(await events.next())
                if name == "question":
                    seen += await events.rest()
                heard[name] = seen, events.last_id
        (before,) = await approvals(client)
        eventually(lambda: all(stall.paused.is_set() for stall in stalls))
        eventually(lambda: all(map(runs, ("read", "begun", "mcp", "quick", "slower"))))
        eventually(lambda: any(is_role(r, "quick") and results_in(r) for r in model.requests))
    assert server.stop(number) == (0 if number == signal.SIGTERM else -number)

    async def follow(name):
        seen, last_id = heard[name]
        if name == "question":
            stream = client.streaming("Oslo", taskId=seen[0]["id"])
        else:
            stream = client.open("subscribe", id=seen[0]["id"], last_event_id=last_id)
        async with stream as events:
            seen += await events.take(1)
            following.append(name)
            seen += await events.rest()

    server, following = start(MCP), []
    (tmp_path / "go").touch()
    async with server.client() as client, trio.open_nursery() as nursery:
        for name in scripts:
            nursery.start_soon(follow, name)
        (again,) = await approvals(client)
        assert (again["command"], runs("asked")) == (before["command"], 0)
        url = f"/admin/approvals/{again['id']}"
        await client.http.post(url, json={"decision": "allow"}, headers=OPERATOR)
        await trio.to_thread.run_sync(eventually, lambda: len(following) == len(scripts))
        for held in endings:
            held.release()

    for name, (seen, _) in heard.items():
        expected = "Two." if name == "first stream" else "One.\n\nTwo."
        # The closing update has the whole text, so it would hide what went before.
        assert (text_after(seen[:-2]), text_after(seen)) == (expected, expected), name
        assert state(seen[-1]) == "completed", name
    effects = ["streamed", "done", "unbegun", "begun", "next", "asked", "before"]
    effects += ["quick", "slow", "slower"]
    assert {name: runs(name) for name in effects} == dict.fromkeys(effects, 1)
    assert runs("read") == 2 and (tmp_path / "mcp").read_text().count("started") == 1

    def results(role):
        return results_in([body for body in model.requests if is_role(body, role)][-1])

    doubted = {name for name in (*scripts, "slow", "quick") if UNKNOWN in str(results(name))}
    assert doubted == {"in a command", "in MCP", "slow"}
    assert results("subagents") == ["Quick.", "Slow."] and results("question")[1] == "Oslo"
    # Only a step that was cut short is asked for twice.
    asked = [(text_of(r["messages"][1]), len(r["messages"])) for r in model.requests]
    twice = {step[0] for step in asked if asked.count(step) > 1} - {"quick"}
    assert twice == {"first stream", "later stream", "after a result"}
    assert "Traceback" not in server.output


def is_role(body, role):
    return text_of(body["messages"][1]) == role


async def test_a_turn_that_keeps_killing_the_process_fails_after_three_tries(start, model):
    model.script(held := Reply(tool_calls=[Call("crash")], hold_after=0))
    server = start()
    async with server.client() as client:
        task = await client.send("Go", blocking=False)
    held.release()
    assert server.process.wait(30) == -signal.SIGKILL
    for _ in range(2):
        assert start(wait=False).process.wait(30) == -signal.SIGKILL
    async with start().client() as client:
        failed = await client.call("get", id=task["id"])
        assert state(failed) == "failed" and "3 times" in status_text(failed)
        assert state(await client.send("And?", contextId=task["contextId"])) == "completed"
    assert len(model.requests) == 2


async def test_a_callers_approval_and_its_always_outlast_a_kill(start, model, tmp_path):
    command = {"command": "printf x >> ran"}
    model.respond.update(Go=[hire("w"), Call("shell", command)], w=[Call("shell", command)])
    server = start('approvals.by = "caller"')
    async with server.client() as client:
        task = await client.send("Go")
    assert state(task) == "input-required" and "printf x >> ran" in status_text(task)
    server.kill()
    async with start('approvals.by = "caller"').client() as client:
        assert state(await client.send("always", taskId=task["id"])) == "completed"
    assert (tmp_path / "ran").read_text() == "xx"
