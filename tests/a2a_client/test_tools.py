"""The `a2a` tools, through the agent loop."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from support.a2a import open_site
from support.a2a_servers import open_relay, open_scripted, task
from support.process import clean_environment
from tercet.actors.activity import ToolOutput
from tercet.actors.model import ToolMessage
from tercet.actors.testing import MemoryStore, ScriptedModel, call, collect
from tercet.runtime import Settings, SettingsError, open_runtime
from tercet.runtime.acp_settings import load_editor_settings
from tercet.runtime.cli import main

TOKEN = "peer-secret-1"


@pytest.fixture
async def remote():
    async with open_site(Settings(server={"token": TOKEN})) as site:
        yield site


@asynccontextmanager
async def caller(url, *script, store=None, **settings):
    model = ScriptedModel(*script, otherwise="Done.")
    peers = {"bob": {"url": url, "token": TOKEN, "description": "Does as told."}}
    settings = Settings(**{"peers": peers, "shutdown_timeout": 0, **settings})
    async with open_runtime(settings, models=model, store=store) as runtime:
        runtime.model = model
        yield runtime


async def results(url, *calls, **settings):
    async with caller(url, list(calls), **settings) as runtime:
        await runtime.send("go")
    return [json.loads(result) for result in runtime.model.results]


def send(content, target="bob", **more):
    return call("a2a_send", target=target, content=content, **more)


async def until_heard(runtime, text):
    async with runtime.stream("go") as events:
        async for event in events:
            if isinstance(event, ToolOutput) and event.text == text:
                return events.task_id


async def remote_states(remote):
    return [each["status"]["state"] for each in (await remote.holding(TOKEN).call("list"))["tasks"]]


async def test_a_peer_is_discovered_and_called_by_name(remote):
    card, sent = await results(
        remote.url, call("a2a_discover", target="bob"), send("who", kind="request")
    )
    assert card == {
        "ok": True,
        "name": "Tercet",
        "description": "An agent served by Tercet.",
        "url": f"{remote.url}/",
        "version": "1.0.0",
        "protocol_version": "1.0",
        "streaming": True,
        "auth_required": True,
        "skills": ["Chat: Answers messages."],
    }
    assert list(sent) == ["ok", "state", "task_id", "context_id", "reply"] and sent["ok"]
    assert sent["reply"] == "default {'kind': 'request', 'from': 'Tercet', 'hops': 1}"


async def test_the_model_is_told_the_peers_and_no_token(remote):
    async with caller(remote.url, send("hi")) as runtime:
        await runtime.send("go")
    first, second = runtime.model.prompts
    assert first.tools == second.tools and "- bob: Does as told." in str(first.tools)
    assert TOKEN not in str(second)


async def test_leaving_out_the_set_removes_the_tools(remote):
    async with caller(remote.url, tools=["plan"]) as runtime:
        await runtime.send("go")
    assert [spec.name for spec in runtime.model.prompts[0].tools] == ["todo_write", "ask_user"]


async def test_a_remote_question_is_answered_looked_up_or_cancelled(remote):
    one, two = await results(remote.url, send("ask Which?"), send("ask Why?"))
    assert (one["ok"], one["state"], one["message"]) == (False, "input-required", "Which?")
    looked, answered, cancelled = await results(
        remote.url,
        call("a2a_task_status", target="bob", task_id=one["task_id"]),
        send("blue", task_id=one["task_id"]),
        call("a2a_cancel", target="bob", task_id=two["task_id"]),
    )
    assert looked["ok"] and one["task_id"] in looked["summary"]
    assert (answered["task_id"], answered["reply"]) == (one["task_id"], "blue")
    assert cancelled == {"ok": True, "state": "canceled"}


async def test_files_and_data_are_reported(remote):
    (sent,) = await results(remote.url, send("artifacts"))
    assert sent["parts"] == [
        {"kind": "file", "name": "a.bin", "media_type": "x/y", "bytes": 2},
        {"kind": "data", "data": {"n": 1}},
    ]


async def test_a_long_answer_is_cut_and_says_how_to_read_on():
    long = task("completed", "x" * 20_000 + "the end")
    long["artifacts"] += [{"parts": [{"data": {"k": "v" * 9999}}] * 12}]
    async with open_scripted(lambda request: request.result(long)) as server:
        rest = call("a2a_task_status", target="bob", task_id="t", offset=20_000)
        sent, looked = await results(server.url, send("hi"), rest)
    assert "7 more characters were cut: a2a_task_status with offset=20000" in sent["reply"]
    assert sent["parts"][-1] == "[2 more were cut.]" and "were cut" in sent["parts"][0]["data"]
    assert looked["summary"].endswith("\nthe end")


async def test_remote_progress_shows_on_the_local_stream(remote):
    async with caller(remote.url, send("status Thinking.")) as runtime:
        events = await collect(runtime.stream("go"))
    assert [e.text for e in events if isinstance(e, ToolOutput)] == ["Thinking.\n", "done"]


async def test_sends_of_one_step_run_together():
    arrived, both = [], trio.Event()

    async def meet(turn):
        arrived.append(turn.text)
        if len(arrived) == 2:
            both.set()
        await both.wait()

    async with open_site(agent=meet) as site:
        sent = await results(site.url, send("a"), send("b"), a2a={"send_timeout": 20})
    assert [each["ok"] for each in sent] == [True, True]


async def test_cancelling_the_local_task_cancels_the_remote_one(remote):
    async with caller(remote.url, send("hang")) as runtime:
        await runtime.cancel(await until_heard(runtime, "hanging"))
        assert await remote_states(remote) == ["TASK_STATE_CANCELED"]


async def test_the_local_turns_timeout_cancels_the_remote_task(remote):
    async with caller(remote.url, send("hang"), turn_timeout=1) as runtime:
        assert (await runtime.send("go")).state == "failed"
        assert await remote_states(remote) == ["TASK_STATE_CANCELED"]


async def test_a_send_that_takes_too_long_is_cancelled_and_keeps_what_came(remote):
    (sent,) = await results(remote.url, send("hang"), a2a={"send_timeout": 1})
    assert (sent["ok"], sent["state"], sent["reply"]) == (False, "canceled", "hanging")
    assert "a2a.send_timeout" in sent["detail"]


async def test_a_shutdown_neither_cancels_nor_repeats_the_remote_task(remote):
    store = MemoryStore(durable=True)
    async with caller(remote.url, send("hang"), store=store) as runtime:
        task_id = await until_heard(runtime, "hanging")
    async with caller(remote.url, store=store.reopen()) as runtime:
        assert (await runtime.wait(task_id)).state == "completed"
    assert await remote_states(remote) == ["TASK_STATE_WORKING"]


async def test_a_request_that_goes_in_a_circle_is_stopped():
    async def pass_on(prompt):
        last = prompt.messages[-1]
        return last.text if isinstance(last, ToolMessage) else send("go", url)

    model = ScriptedModel(otherwise=pass_on)
    settings = Settings(allow=["127.0.0.1"], a2a={"max_hops": 2})
    async with open_site(settings, agent=None, models=model) as site:
        url = site.url
        assert "a2a.max_hops" in (await site.runtime.send("go")).text
        assert len((await site.call("list"))["tasks"]) == 3


async def test_only_peers_and_allowed_addresses_are_called_and_only_peers_get_tokens(remote):
    async with open_relay(remote.url) as other:
        refused, unknown = await results(remote.url, send("hi", other.url), send("hi", "eve"))
        assert other.requests == b""
        (allowed,) = await results(remote.url, send("hi", other.url), allow=[other.url])
    assert list(refused) == ["ok", "detail"] and "`allow`" in refused["detail"]
    assert "The peers are: bob" in unknown["detail"]
    assert "wants a token" in allowed["detail"] and TOKEN.encode() not in other.requests


async def test_a_peer_may_have_its_card_at_its_hosts_root():
    async with open_scripted(None, {"url": "/rpc"}) as server:
        (card,) = await results(f"{server.url}/rpc", call("a2a_discover", target="bob"))
    assert card["name"] == "odd"


def test_a_peer_is_checked_and_its_token_is_a_secret():
    settings = Settings(peers={"bob": {"url": "http://127.0.0.1:9", "token": TOKEN}})
    assert TOKEN in settings.secrets() and TOKEN not in repr([settings, settings.peers])
    with pytest.raises(SettingsError, match=r"peers\.bob\.url"):
        Settings(peers={"bob": {"url": "bob.example"}})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "own"))
    peers = 'allow = ["a.example"]\n[peers.eve]\nurl = "http://127.0.0.1:9"\n'
    (tmp_path / "tercet.toml").write_text(peers)


def test_the_allow_flag_repeats_and_replaces_the_files(folder):
    assert "a.example" in CliRunner().invoke(main, ["config"]).output
    flagged = CliRunner().invoke(main, ["config", "--allow", "b.example", "--allow", "*:7"]).output
    assert ["a.example" in flagged, "b.example" in flagged, "*:7" in flagged] == [False, True, True]


def test_an_editors_folder_cannot_allow_addresses_or_name_peers(folder):
    loaded = load_editor_settings(None, {})
    assert (loaded.settings.allow, loaded.settings.peers) == ((), {})
    assert "`allow`, `peers`" in loaded.notices[0] and "a2a" in loaded.settings.tools


def test_the_example_delegates_pauses_and_cancels_between_two_processes(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "delegation.py"
    done = subprocess.run(
        [sys.executable, example], env=clean_environment(tmp_path), capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [
        "concierge is input-required: For how many?",
        "concierge is completed: Booked a table for 4.",
        "concierge is working: On the waiting list.",
        "concierge is canceled",
        "restaurant's tasks: canceled, completed",
    ], done.stderr
