"""The blackboard through the agent loop."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from tercet.actors.model import AssistantMessage
from tercet.actors.testing import ScriptedModel, call

HERE = {"topic": "t", "key": "k"}


def roles(**scripts):
    """Each agent follows the script named by its first message. `seen` has its last results."""

    async def answer(prompt):
        role = prompt.messages[0].text
        model.seen[role] = [m.text for m in prompt.messages if hasattr(m, "call_id")]
        step = sum(isinstance(message, AssistantMessage) for message in prompt.messages)
        line = scripts[role][step] if step < len(scripts[role]) else "Done."
        if isinstance(line, int):
            await trio.sleep(line)
            return "Gave up."
        return line

    model = ScriptedModel(otherwise=answer)
    model.seen = {}
    return model


def hire(*names):
    return [call("subagent", name=name, prompt=name) for name in names]


def test_the_example_has_b_wait_for_a_in_one_step():
    example = Path(__file__).parents[2] / "examples" / "contract.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    *calls, last = [line.split(" ", 2) for line in done.stdout.splitlines()]
    by_b = {tool: json.loads(result) for worker, tool, result in calls if worker == "B"}
    contract = {"version": "1.0.0", "endpoints": ["/login", "/logout", "/refresh"]}
    assert (len(calls), list(by_b)) == (4, ["peer_await", "peer_read", "peer_broadcast"])
    assert (by_b["peer_await"]["status"], by_b["peer_await"]["author"]) == ("resolved", "A")
    assert by_b["peer_await"]["payload"] == by_b["peer_read"]["payload"] == contract
    assert by_b["peer_broadcast"]["status"] == "broadcasted" and " ".join(last).endswith("ready.")


async def test_a_waiter_hears_at_once_that_its_publisher_has_ended(run, autojump_clock):
    model = roles(boss=[hire("a", "b")], a=[5], b=[call("peer_await", **HERE, publisher="a")])
    async with run(model) as runtime:
        await runtime.send("boss")
    result = json.loads(model.seen["b"][0])
    assert result == {"status": "cancelled", **HERE, "waited_ms": 5000, "reason": "publisher_ended"}


async def test_a_parent_can_wait_on_a_child_of_the_same_step(run, autojump_clock):
    step = [call("peer_await", **HERE, publisher="a"), *hire("a")]
    model = roles(boss=[step], a=[call("peer_publish", **HERE, payload=1, ttl_seconds=0)])
    async with run(model) as runtime:
        await runtime.send("boss")
    assert json.loads(model.seen["boss"][0])["payload"] == 1


async def test_exactly_one_sibling_claims_a_job(run, autojump_clock):
    claim = [call("peer_publish", **HERE, payload="mine", if_version=0)]
    model = roles(boss=[hire(*"abcd")], **dict.fromkeys("abcd", claim))
    async with run(model) as runtime:
        await runtime.send("boss")
        entry = await runtime.board().read("t", "k")
    statuses = {name: json.loads(model.seen[name][0])["status"] for name in "abcd"}
    assert statuses.pop(entry.author) == "published" and set(statuses.values()) == {"conflict"}
    assert entry.task_id


async def test_a_timeout_is_a_result_and_a_cancel_is_remembered_as_one(run, autojump_clock):
    model = ScriptedModel(
        call("peer_await", **HERE, timeout_ms=5), call("peer_await", **HERE), "OK"
    )
    async with run(model) as runtime:
        task = await runtime.start("Wait", context_id="c")
        await trio.sleep(3)
        await runtime.cancel(task.id)
        await runtime.send("Well?", context_id="c")
    assert [json.loads(result) for result in model.results] == [
        {"status": "timed_out", **HERE, "waited_ms": 1000},
        {"status": "cancelled", **HERE, "waited_ms": 2000, "reason": "aborted"},
    ]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (call("peer_publish", topic=5, key="k", payload=1), "`topic` must be a string, not number"),
        (call("peer_publish", **HERE, payload="x" * 262_145), "the limit is 262144"),
        (call("peer_read", **HERE, extra=1), "unknown field `extra`"),
        (call("peer_await", **HERE, publisher=1), "`publisher` must be a string"),
    ],
)
async def test_a_bad_call_is_an_error_that_begins_with_the_tools_name(
    run, autojump_clock, bad, words
):
    model = ScriptedModel(bad, "OK")
    async with run(model) as runtime:
        await runtime.send("Go")
    assert model.results[0].startswith(f"{bad.name}: ") and words in model.results[0]


async def test_a_large_value_reaches_the_model_whole(run, autojump_clock):
    model = ScriptedModel(call("peer_read", **HERE), "OK")
    async with run(model) as runtime:
        await runtime.board().publish("t", "k", "x" * 262_144)
        await runtime.send("Go")
    assert len(json.loads(model.results[0])["payload"]) == 262_144


async def test_metadata_names_the_workspace_of_a_task_and_its_subagents(run, autojump_clock):
    publish = call("peer_publish", **HERE, payload=1)
    model = roles(boss=[call("ask_user", question="?"), hire("a")], a=[publish], odd=[publish])
    async with run(model) as runtime:
        task = await runtime.send("boss", caller="x", metadata={"workspace": "w"})
        await runtime.send("yes", caller="x", task_id=task.id)
        await runtime.send("odd", caller="x", metadata={"workspace": {"id": 1}})
        places = ("w", "x"), ("default", "x"), ("w", "y")
        found = [await runtime.board(name, caller=caller).read("t", "k") for name, caller in places]
    assert [entry is not None for entry in found] == [True, False, False]
    assert "`workspace`" in model.seen["odd"][0]


async def test_a_wait_is_taken_up_again_after_a_restart(run, autojump_clock):
    model = ScriptedModel(call("peer_await", **HERE), "OK")
    async with run(model) as runtime:
        task = await runtime.start("Wait")
        await trio.sleep(1)
    async with run(model) as runtime:
        await trio.sleep(1)
        await runtime.board().publish("t", "k", "late")
        await runtime.wait(task.id)
    assert json.loads(model.results[0])["payload"] == "late"
