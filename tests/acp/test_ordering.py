"""Prompts, cancels and closes, in every order."""

import random
from itertools import pairwise

import pytest
import trio
import trio.testing

from support.acp import ELICITATION, FORMS, HANG, PERMISSION, SUBAGENTS, Refusal, Stream, choose
from support.agents import puppet
from tercet.actors.model import ModelError
from tercet.actors.testing import MemoryStore, call


def writing():
    return call("write_file", path="a.txt", content="a")


async def test_a_prompt_sent_during_a_turn_waits_and_gets_only_its_own_output(edit):
    async with edit(agent=puppet) as editor:
        ids = [await editor.start(words) for words in ("drip 3", "raise no", "two", "three")]
        await editor.answer(ids[-1])
    ends = [0, *map(editor.position, ids)]
    said = [editor.updates_between(*span).said for span in pairwise(ends)]
    assert said == ["0 1 2 ", "", "two", "three"]


async def test_a_cancel_right_behind_its_prompt_is_not_missed(edit):
    async with edit(agent=puppet) as editor:
        for delay in range(40):
            id = await editor.start("hang")
            for _ in range(delay):
                await trio.lowlevel.checkpoint()
            await editor.cancel()
            assert await editor.stop_reason(id) == "cancelled"
        assert await editor.prompt("next") == "end_turn"
        assert editor.updates.said == "next"


async def test_a_cancel_while_the_task_is_being_stored_is_not_missed(edit):
    store, storing, go_on = MemoryStore(), trio.Event(), trio.Event()

    async def stall(operation):
        storing.set()
        await go_on.wait()

    async with edit(agent=puppet, store=store) as editor:
        store.interfere = stall
        id = await editor.start("hang")
        await storing.wait()
        await editor.cancel()
        await trio.testing.wait_all_tasks_blocked()
        go_on.set()
        assert await editor.stop_reason(id) == "cancelled"


async def test_a_cancel_ends_the_queue_too_in_order_and_spares_the_next_prompt(edit):
    async with edit(Stream("So far", HANG), "Next.") as editor:
        ids = [await editor.start() for _ in range(3)]
        await editor.until(lambda: editor.updates.said)
        await editor.cancel()
        following = await editor.start()
        assert [await editor.stop_reason(id) for id in ids] == ["cancelled"] * 3
        assert await editor.stop_reason(following) == "end_turn"
    assert sorted(ids, key=editor.position) == ids
    assert editor.updates_between(editor.position(ids[0]), None).said == "Next."


async def test_a_cancel_with_no_turn_is_ignored(edit):
    async with edit("Fine.") as editor:
        await editor.cancel()
        assert await editor.prompt() == "end_turn"


async def test_cancelling_a_request_hits_only_that_prompt(edit):
    async with edit(agent=puppet) as editor:
        running, queued, last = [await editor.start(words) for words in ("hang", "no", "yes")]
        await editor.send(method="$/cancel_request", params={"requestId": queued})
        with pytest.raises(Refusal) as caught:
            await editor.answer(queued)
        assert (caught.value.code, editor.responses(running)) == (-32800, [])
        await editor.send(method="$/cancel_request", params={"requestId": running})
        assert await editor.stop_reason(running) == "cancelled"
        assert await editor.stop_reason(last) == "end_turn"
    assert editor.updates_between(editor.position(running), None).said == "yes"


async def test_cancelled_is_answered_once_the_turn_has_stopped_even_if_it_then_fails(edit):
    stopped = []

    async def agent(turn):
        try:
            await turn.say("Working")
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.05)
            stopped.append(True)
            raise ModelError("Too late.")

    async with edit(agent=agent) as editor:
        id = await editor.start()
        await editor.until(lambda: editor.updates.said)
        await editor.cancel()
        assert (await editor.stop_reason(id), stopped) == ("cancelled", [True])


@pytest.mark.parametrize("offers", [{}, SUBAGENTS])
async def test_a_cancel_stops_a_subagents_tool_and_leaves_nothing_open(edit, offers):
    running, stopped = trio.Event(), []

    async def wait() -> str:
        running.set()
        try:
            await trio.sleep_forever()
        finally:
            stopped.append(True)

    script = call("subagent", name="w", prompt="Wait"), call("wait"), "Next."
    async with edit(*script, offers=offers, own_tools=[wait]) as editor:
        id = await editor.start()
        await running.wait()
        await editor.until(lambda: len(editor.updates.calls) == 2)
        await editor.cancel()
        assert (await editor.stop_reason(id), stopped) == ("cancelled", [True])
        assert [each["status"] for each in editor.updates.calls] == ["failed", "failed"]
        if offers:
            state = editor.updates.of("subagent_update")[-1]["state"]
            assert state == {"state": "idle", "stopReason": "cancelled"}
        assert await editor.prompt() == "end_turn"


async def test_a_cancel_withdraws_a_permission_request_and_a_late_yes_runs_nothing(edit, folder):
    async with edit(writing(), "Next.", tools=["all"]) as editor:
        id = await editor.start()
        request = await editor.open_request(PERMISSION)
        await editor.cancel()
        assert await editor.stop_reason(id) == "cancelled"
        assert editor.withdrawn == [request["id"]]
        assert editor.updates.calls[0]["status"] == "failed"
        await editor.send(id=request["id"], result=choose("allow-once")(None))
        assert await editor.prompt() == "end_turn"
        assert await editor.runtime.approvals() == []
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("outcome_first", [False, True])
async def test_a_permission_answer_that_crosses_a_cancel_runs_nothing(edit, folder, outcome_first):
    async with edit(writing(), tools=["all"]) as editor:
        id = await editor.start()
        request = await editor.open_request(PERMISSION)
        if outcome_first:
            await editor.send(id=request["id"], result={"outcome": {"outcome": "cancelled"}})
        else:
            await editor.cancel()
            await editor.send(id=request["id"], result=choose("allow-once")(None))
        assert await editor.stop_reason(id) == "cancelled"
    assert (list(folder.iterdir()), len(editor.model.prompts)) == ([], 1)


async def test_a_cancel_withdraws_a_form_and_the_next_prompt_is_no_answer(edit):
    async with edit(call("ask_user", question="Which?"), "Next.", offers=FORMS) as editor:
        id = await editor.start()
        request = await editor.open_request(ELICITATION)
        await editor.cancel()
        assert await editor.stop_reason(id) == "cancelled"
        assert (editor.withdrawn, editor.updates.said) == ([request["id"]], "")
        assert editor.updates.calls[0]["status"] == "failed"
        await editor.prompt("Something else")
        assert editor.model.prompts[-1].messages[-1].text == "Something else"
        assert "not answered" in editor.model.results[0]


@pytest.mark.parametrize("method", ["close", "delete", "load", "resume"])
async def test_ending_a_session_first_cancels_its_prompts(edit, method):
    async with edit(Stream("So far", HANG)) as editor:
        prompts = [await editor.start(), await editor.start()]
        await editor.until(lambda: editor.updates.said)
        id = await editor.post(f"session/{method}", sessionId=editor.id, cwd=editor.cwd)
        await editor.answer(id)
        assert [await editor.stop_reason(each) for each in prompts] == ["cancelled"] * 2
    assert editor.position(prompts[-1]) < editor.position(id)


async def test_requests_sent_without_waiting_take_effect_in_their_order(edit):
    async with edit("One.", "Two.") as editor:
        await editor.prompt()
        session = {"sessionId": editor.id, "cwd": editor.cwd}
        await editor.post("session/close", **session)
        load = await editor.post("session/load", **session)
        await editor.post("session/set_config_option", **session, configId="mode", value="ask")
        assert await editor.prompt() == "end_turn"
        assert editor.updates_between(editor.position(load), None).said == "Two."
        assert "shell" in [tool.name for tool in editor.model.prompts[-1].tools]


@pytest.mark.parametrize("seed", range(8))
async def test_any_burst_of_requests_acts_as_if_sent_one_by_one(edit, seed):
    chance = random.Random(seed)
    async with edit(agent=puppet) as editor:
        is_open, stored, expected = True, True, {}
        for number in range(40):
            method = chance.choice(["prompt"] * 3 + ["load", "resume", "close", "set_title"])
            method = "delete" if number == 34 else method
            prompt = [{"type": "text", "text": chance.choice(["hang", "hi", "ask Why?"])}]
            params = {"sessionId": editor.id, "cwd": editor.cwd, "prompt": prompt, "title": "T"}
            id = await editor.post(f"session/{method}", **params)
            expected[id] = is_open if method == "prompt" else stored or method == "close"
            stored &= method != "delete"
            is_open = stored and {"load": True, "resume": True, "close": False}.get(method, is_open)
            for _ in range(chance.randrange(60)):
                await trio.lowlevel.checkpoint()
        await editor.until(lambda: all(map(editor.responses, expected)))
        assert {id: "result" in editor.responses(id)[0] for id in expected} == expected
        assert await editor.listed() == []


@pytest.mark.parametrize("abruptly", [False, True])
async def test_the_end_of_the_connection_stops_all_work_and_frees_its_sessions(
    edit, attach, abruptly
):
    async with edit(agent=puppet) as editor:
        await editor.prompt("ask Why?")
        sessions = [editor.id, await editor.new()]
        id = await editor.start("hang")
        await editor.until(lambda: editor.updates.said)
        await (editor.stream.aclose() if abruptly else editor.stream.send_eof())
        assert abruptly or await editor.stop_reason(id) == "cancelled"
        await editor.gone.wait()
        assert [task.state for task in await editor.runtime.tasks()] == ["canceled"] * 2
        async with attach(editor.runtime.serve_acp) as other:
            for session in sessions:
                await other.load(session)
                assert await other.prompt("hi") == "end_turn"


async def test_neither_a_turn_nor_a_permission_request_times_out(edit, mock_clock, folder):
    mock_clock.rate = 1
    async with edit(writing(), Stream("Done", HANG), tools=["all"], turn_timeout=60) as editor:
        id = await editor.start()
        request = await editor.open_request(PERMISSION)
        mock_clock.jump(3600)
        await editor.send(id=request["id"], result=choose("allow-once")(None))
        await editor.until(lambda: editor.updates.said)
        mock_clock.jump(3600)
        await trio.testing.wait_all_tasks_blocked()
        assert (editor.responses(id), (folder / "a.txt").read_text()) == ([], "a")
