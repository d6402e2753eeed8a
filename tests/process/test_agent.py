"""The built-in agent in the real process, with its real tools and a strict model server.

Most tests share one server. Each gives the model its own script, in a conversation of its own.
"""

import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from support import mcp_server
from support.a2a import RpcFailure, reply, state, status_text
from support.model_server import (
    Call,
    Failure,
    ModelServer,
    Reply,
    Roles,
    results_in,
    text_of,
    wait_for,
)
from support.official_client import VERSIONS, OfficialClient
from support.process import eventually, running_server

CALLER, OPERATOR = "caller-token-0123", "operator-token-0123"
TOKENS = {"TERCET_TOKEN": CALLER, "TERCET_OPERATOR_TOKEN": OPERATOR}

SETTINGS = """
extra_tools = ["shop.py:stock", "shop.py:meet"]
limits = { steps = 12, tokens = 500_000, repeats = 4, parallel_tools = 1, subagents = 3 }

[approvals]
allow = ["shell(echo *)", "shell(sh *)", "shell(env)", "shell(cat *)", "*_file(free/**)"]
deny = ["write_file(free/never)"]

[providers.deepseek]
retry_delay = 0.01
models.small = { context_window = 8000 }
models.sighted = { images = true }
"""
MCP = f"""
[mcp.peer]
command = {json.dumps(sys.executable)}
args = [{json.dumps(mcp_server.SCRIPT)}]
"""
SHOP = '''
import trio

arrived, everyone = [], trio.Event()


def stock(item: str) -> dict:
    """How many are in stock."""
    return {item: {"tea": 12}[item]}


async def meet() -> str:
    arrived.append(1)
    if len(arrived) == 3:
        everyone.set()
    await everyone.wait()
    return "met"
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    (folder / "free").mkdir()
    for name, text in {"tercet.toml": SETTINGS, "shop.py": SHOP, ".env": "A=private\n"}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def strict():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def server(folder, strict):
    keys = {"DEEPSEEK_BASE_URL": strict.base_url, "DEEPSEEK_API_KEY": strict.api_key}
    copies = {"COPY_OF_KEY": f"Bearer {strict.api_key}", "HARMLESS": "yes"}
    with running_server(folder, ["--tools", "all"], TOKENS | keys | copies) as server:
        yield server


@pytest.fixture
def model(strict):
    strict.respond, strict.requests, strict.refusals = Roles(), [], []
    yield strict
    assert strict.refusals == []


@pytest.fixture
async def client(server, model):
    async with server.client(token=CALLER) as client:
        yield client


def shell(command, **options):
    return Call("shell", {"command": command, **options})


def hire(role, **options):
    return Call("subagent", {"name": role, "prompt": role, **options})


def choosing(model, **more):
    return {"metadata": {"tercet": {"model": f"deepseek/{model}", **more}}}


def activities(events, kind):
    messages = [event.get("status", {}).get("message", {}) for event in events]
    found = [message["metadata"]["tercet"] for message in messages if "metadata" in message]
    return [activity for activity in found if activity["type"] == kind]


async def results_of(client, model, *steps):
    model.respond["Go"] = steps
    assert state(await client.send("Go")) == "completed"
    return results_in(model.requests[-1])


async def admin(client, path="", body=None, token=OPERATOR):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    method = "GET" if body is None else "POST"
    return await client.http.request(method, f"/admin/approvals{path}", json=body, headers=headers)


@asynccontextmanager
async def operating(client, *decisions):
    """Gives these decisions in turn, and lists the approvals that they were for."""
    asked = []

    async def operate():
        for decision in decisions:
            while not (pending := (await admin(client)).json()["approvals"]):
                await trio.sleep(0.01)
            asked.append(pending[0])
            await admin(client, f"/{pending[0]['id']}", {"decision": decision})

    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(operate)
            yield asked


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


# The loop.


async def test_a_turn_streams_its_work_and_each_prompt_extends_the_last(client, model):
    todos = [{"content": "Count", "status": "in_progress"}]
    calls = [Call("todo_write", {"todos": todos}), Call("stock", {"item": "tea"}), shell("echo hi")]
    usage = {"prompt_tokens": 3000, "completion_tokens": 10}
    model.script(
        Reply(["Let me ", "see."], reasoning="Hmm.", tool_calls=calls, usage=usage),
        Failure(503),
        Reply("Twelve.", usage=usage),
    )
    events = await client.stream("Any tea?")
    task = await client.call("get", id=events[0]["id"])
    assert (state(task), reply(task)) == ("completed", "Let me see.\n\nTwelve.")
    assert results_in(model.requests[-1])[1:] == ['{"tea":12}', "hi\n[Exit code 0]"]
    assert model.requests[-1]["messages"][2]["reasoning_content"] == "Hmm."
    assert activities(events, "plan")[0]["todos"] == todos
    assert [a["text"] for k in ("thought", "output") for a in activities(events, k)] == [
        "Hmm.",
        "hi\n",
    ]
    report = events[-1]["metadata"]["tercet"]
    assert (report["total"]["inputTokens"], report["contextTokens"]) == (6000, 3010)
    await client.send("More?", contextId=task["contextId"])
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]


async def test_calls_that_go_wrong_are_results_for_the_model(client, model):
    calls = [
        Call("stock", '{"item": '),
        Call("stock", {}),
        Call("no"),
        Call("stock", {"item": "x"}),
    ]
    cut_off = Reply(tool_calls=[shell("echo half")], finish_reason="length")
    results = await results_of(client, model, calls, cut_off)
    expected = [
        "JSON object",
        "missing required field `item`",
        "no tool 'no'",
        "KeyError",
        "not run",
    ]
    assert all(words in result for words, result in zip(expected, results, strict=True))


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("max_steps", [Call("stock", {"item": str(number)}) for number in range(12)]),
        ("repeats", [Call("stock", {"item": "tea"})] * 4),
        ("token_budget", [hire("costly")]),
        ("max_tokens", [Reply("Half", finish_reason="length")]),
    ],
)
async def test_a_runaway_is_stopped_and_the_conversation_goes_on(client, model, code, steps):
    costly = Reply("Done.", usage={"prompt_tokens": 500_000})
    model.respond.update(Go=[*steps, "Fine."], costly=[costly])
    task = await client.send("Go")
    assert (state(task), task["status"]["message"]["metadata"]) == ("failed", {"code": code})
    assert reply(await client.send("Stop that", contextId=task["contextId"])) == "Fine."


async def test_a_message_steers_a_working_task(client, model):
    model.script(held := Reply(tool_calls=[shell("echo a")], hold_after=1), "Oui.")
    task = await client.send("Go", blocking=False)
    await wait_for(held.paused)
    async with client.streaming("In French", taskId=task["id"]) as events:
        await events.next()
        held.release()
        assert state((await events.rest())[-1]) == "completed"
    assert list(map(text_of, model.requests[-1]["messages"][-2:])) == [
        "a\n[Exit code 0]",
        "In French",
    ]


async def test_a_new_task_may_overtake_a_question(client, model):
    model.script(Reply(tool_calls=[Call("ask_user", {"question": "Where?"})]), "Ha.", "Booked.")
    paused = await client.send("Book")
    assert (state(paused), status_text(paused)) == ("input-required", "Where?")
    assert reply(await client.send("A joke first", contextId=paused["contextId"])) == "Ha."
    assert reply(await client.send("Oslo", taskId=paused["id"])) == "Booked."


async def test_the_session_keeps_its_model_and_only_one_that_sees_gets_images(client, model):
    image = {"parts": [{"raw": "UE5H", "mediaType": "image/png"}]}
    with pytest.raises(RpcFailure, match="sees no images"):
        await client.send("", **image)
    model.script(Reply(tool_calls=[shell("echo a")]))  # With no reasoning to send back.
    context = {"contextId": (await client.send("", **image, **choosing("sighted")))["contextId"]}
    await client.send("And you?", **context, **choosing("deepseek-v4-pro", reasoningEffort="max"))
    await client.send("Again", **context)
    sent = [(r["model"], r.get("reasoning_effort"), "UE5H" in str(r)) for r in model.requests]
    assert sent == [("sighted", None, True)] * 2 + [("deepseek-v4-pro", "max", False)] * 2


async def test_a_long_conversation_is_compacted_in_time_and_again_on_overflow(
    client, model, folder
):
    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool" or "replaced by a summary" in last["content"]:
            return "Read it."
        return Reply(tool_calls=[Call("read_file", {"path": "long"})])

    (folder / "long").write_text("Some words on a line.\n" * 200)
    model.respond = respond
    for number in range(12):
        if number == 11:
            model.script(Failure(400, "This model's maximum context length is 4000 tokens."))
        events = await client.stream(f"Read {number}", contextId="long", **choosing("small"))
        assert state(events[-1]) == "completed"
    assert "compacted" in activities(events, "notice")[0]["text"]
    assert max(len(json.dumps(request)) for request in model.requests) < 4 * 8000


async def test_a_prompt_that_the_server_cut_is_reported(client, model):
    model.script(Reply("Eh?", usage={"prompt_tokens": 2048}))
    assert "probably cut the prompt" in status_text(await client.send("word " * 20_000))


# Tools.


async def test_files_are_written_found_read_and_edited(client, model, folder):
    path = {"path": "free/poem"}
    edit = Call("edit_file", {**path, "old_text": "red", "new_text": "blue"})
    results = await results_of(
        client,
        model,
        Call("write_file", {**path, "content": "Roses\r\nare red\r\n"}),
        [Call("list_files", {"path": "free"}), Call("grep", {"pattern": "Roses", "path": "free"})],
        [shell("sh -c 'printf . >> free/poem'"), edit],
        [Call("read_file", path), edit],
    )
    assert "poem" in results[1] and "Roses" in results[2] and "has changed" in results[4]
    assert "+are blue" in results[6]
    assert (folder / "free/poem").read_bytes() == b"Roses\r\nare blue\r\n."


async def test_instructions_and_skills_come_from_the_workspace(client, model, folder):
    skill = folder / "team/.agents/skills/brew/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: brew\ndescription: Makes tea.\n---\nBoil water.")
    (folder / "team/AGENTS.md").write_text("Be kind.")
    model.respond["w"] = [Call("skill", {"name": "brew"})]
    assert "Boil water." in (await results_of(client, model, hire("w", folder="team")))[0]
    assert "Be kind." in str(model.requests[1]) and "Makes tea." in str(model.requests[1])


async def test_what_is_private_can_be_neither_read_nor_written(client, model, folder):
    (folder / "free/link").symlink_to(folder / ".env")
    paths = [".env", "free/link", "tercet.toml", "state/tercet.db", "../outside"]
    reads = [Call("read_file", {"path": path}) for path in paths]
    writes = [Call("write_file", {"path": path, "content": ""}) for path in paths]
    search = Call("grep", {"pattern": "A=priv|retry_delay"})
    *refused, found = await results_of(client, model, [*reads, *writes, search])
    assert all(result.startswith("Error") for result in refused)
    assert "A=private" not in found and "0.01" not in found


async def test_secrets_reach_no_child_process_model_caller_or_log(client, model, server, folder):
    secrets = [model.api_key, CALLER, OPERATOR]
    (folder / "leak").write_text(" ".join(secrets))
    model.respond["Go"] = [
        [shell("sh -c 'env > free/env'"), shell("cat leak"), Call("read_file", {"path": "leak"})]
    ]
    events = await client.stream("Go")
    environment = (folder / "free/env").read_text()
    assert "HARMLESS=yes" in environment
    assert results_in(model.requests[-1])[1].startswith("[hidden] [hidden] [hidden]")
    everything = f"{environment} {model.requests} {events} {server.output}"
    assert not [secret for secret in secrets if secret in everything]


async def test_a_command_is_bounded_in_time_and_in_output(client, model):
    calls = [shell("sh -c 'sleep 60'", timeout_seconds=0.05), shell("sh -c 'seq 500000'")]
    slow, loud = await results_of(client, model, calls)
    assert "time limit" in slow and len(loud) < 50_100 and "500000" in loud


# Subagents.


async def test_siblings_start_together_up_to_the_limit_and_show_their_progress(client, model):
    model.respond.update(Go=[[hire("w") for _ in range(4)]], w=[Call("meet")])
    events = await client.stream("Go")
    results = sorted(results_in(model.requests[-1]))
    assert "which is the limit" in results[0] and results[1:] == ["met"] * 3
    assert [news.get("text") for news in activities(events, "subagent")].count("met") == 3


async def test_a_subagent_has_only_what_it_is_given_and_its_failure_is_a_result(client, model):
    narrow = hire("narrow", folder="free", tools=["read_file"], model="deepseek/small")
    model.respond["narrow"] = [[Call("read_file", {"path": "../shop.py"}), shell("echo a")]]
    model.respond["broke"] = [Failure(402, "Insufficient Balance")]
    confined, failed = await results_of(client, model, narrow, hire("broke"))
    assert "outside the workspace" in confined and "no tool 'shell'" in confined
    assert model.requests[1]["model"] == "small" and "Insufficient Balance" in failed


async def test_a_cancel_ends_a_subagents_whole_process_group_first(client, model, folder):
    command = shell("sh -c 'sleep 60 & echo $! > free/pid; wait'")
    model.respond.update(Go=[hire("w")], w=[command])
    task = await client.send("Go", blocking=False)
    pid = eventually(lambda: (folder / "free/pid").exists() and (folder / "free/pid").read_text())
    os.kill(int(pid), 0)
    assert state(await client.call("cancel", id=task["id"])) == "canceled"
    assert not is_alive(int(pid))
    assert "outcome is unknown" in reply(await client.send("And?", contextId=task["contextId"]))


# Approvals.


async def test_only_the_operator_approves_and_sees_the_real_command(client, model, folder):
    model.respond["Go"] = [shell("touch approved")]
    async with client.streaming("Go") as events:
        while not (shown := activities([await events.next()], "approval")):
            pass
        path, allow = f"/{shown[0]['id']}", {"decision": "allow"}
        for token in None, CALLER:
            assert (await admin(client, token=token)).status_code in (401, 403)
            assert (await admin(client, path, allow, token)).status_code in (401, 403)
        assert (await admin(client, path, {"decision": "yes"})).status_code == 400
        (pending,) = (await admin(client)).json()["approvals"]
        assert pending["command"] == "touch approved" and not (folder / "approved").exists()
        assert (await admin(client, path, allow)).status_code == 200
        assert (await admin(client, path, allow)).status_code == 404
        assert state((await events.rest())[-1]) == "completed"
    assert (folder / "approved").exists()


async def test_decisions_and_rules_reach_only_as_far_as_they_say(client, model, folder):
    (folder / "keep").write_text("old\n")
    commands = ["ls", "ls", "ls; rm keep", "echo a; rm keep", "pwd", "pwd"]
    writes = [Call("write_file", {"path": p, "content": "new\n"}) for p in ("keep", "free/never")]
    decisions = "always", "reject", "reject", "allow", "reject", "reject"
    async with operating(client, *decisions) as asked:
        results = await results_of(client, model, [*map(shell, commands), *writes])
    assert [approval.get("command") for approval in asked] == [*commands[1:], None]
    assert "-old\n+new" in asked[-1]["diff"] and "forbid" in results[-1]
    assert (folder / "keep").read_text() == "old\n" and not (folder / "free/never").exists()


async def test_no_answer_means_no_and_a_server_without_tokens_still_wants_the_operators(
    serve, model, tmp_path
):
    server = serve("--tools", "shell", model=model, config="approvals.timeout = 0.05")
    async with server.client() as client:
        assert (await admin(client, token=None)).status_code in (401, 403)
        generated = (tmp_path / "state/operator-token").read_text().strip()
        assert "Nobody approved" in (await results_of(client, model, shell("touch a")))[0]
        assert (await admin(client, token=generated)).json() == {"approvals": []}
    assert not (tmp_path / "a").exists()


async def test_mcp_tools_need_approval_come_back_after_dying_and_end_with_the_server(
    serve, model, tmp_path
):
    server = serve(model=model, config=MCP, env=TOKENS)
    trace = {"path": str(tmp_path / "trace")}
    steps = [Call("mcp__peer__append", {**trace, "line": "no"}), Call("mcp__peer__die", trace)]
    async with (
        server.client(token=CALLER) as client,
        operating(client, "reject", "allow", "allow") as asked,
    ):
        rejected, died, about = await results_of(client, model, *steps, Call("mcp__peer__about"))
    assert asked[0]["arguments"] == {**trace, "line": "no"} and "rejected" in rejected
    assert "unknown" in died and (tmp_path / "trace").read_text() == "dying\n"
    assert "hidden" not in about and "TERCET" not in about
    assert server.stop() == 0 and not is_alive(json.loads(about)["pid"])


@pytest.mark.parametrize("version", VERSIONS)
def test_the_official_clients_take_every_kind_of_activity(server, model, version):
    deep = '{"item": ' + "[" * 60 + "]" * 60 + "}"
    odd = [Call("stock", deep), Call("stock", {"item": 10**400}), Call("stock", "{")]
    calls = [Call("todo_write", {"todos": []}), shell("echo a"), *odd]
    question = Reply("One.", tool_calls=[Call("ask_user", {"question": "More?"})])
    model.respond.update(Go=[[*calls, hire("w")], question, "Two."], w=[calls])
    with OfficialClient(version, server.url, CALLER) as client:
        events = client.stream("Go")
        assert (events[-1]["state"], events[-1]["status_text"]) == ("input-required", "More?")
        assert "[w] echo a: completed" in [event.get("status_text") for event in events]
        assert client.stream("No", task_id=events[0]["id"])[-1]["state"] == "completed"
        assert client.get(events[0]["id"])["text"] == "One.\n\nTwo."
