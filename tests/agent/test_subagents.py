import pytest
import trio

from tercet.actors import TaskNotFound, ToolContext, declare, tool
from tercet.actors.activity import Delegated
from tercet.actors.model import AssistantMessage, Completion, ModelError, Usage
from tercet.actors.storage.records import Owner, SessionKey
from tercet.actors.testing import ScriptedModel, call, collect
from tercet.runtime import open_runtime


def by_role(**scripts):
    """Each agent follows the script named by its first message, then reports its results."""

    async def answer(prompt):
        script = scripts.get(prompt.messages[0].text, ())
        step = sum(isinstance(message, AssistantMessage) for message in prompt.messages)
        if step < len(script):
            return script[step]
        return " | ".join(m.text for m in prompt.messages if hasattr(m, "call_id")) or "nothing"

    return ScriptedModel(otherwise=answer)


def hire(role, **options):
    return call("subagent", name=role, prompt=role, **options)


@tool(read_only=True)
async def nap(seconds: float) -> str:
    await trio.sleep(seconds)
    return "rested"


async def test_a_child_gives_its_final_answer_and_shows_its_progress(run, autojump_clock):
    model = by_role(
        boss=[hire("w")], w=[AssistantMessage("Napping.", "", (call("nap", seconds=1),))]
    )
    async with run(model, nap) as runtime:
        events = await collect(runtime.stream("boss"))
        news = [event for event in events if isinstance(event, Delegated)]
        assert [task.text for task in await runtime.tasks()] == ["rested"]
        with pytest.raises(TaskNotFound):
            await runtime.get(news[0].task_id)
    assert [event.state for event in news if event.state] == ["working", "completed"]
    assert "".join(event.text or "" for event in news) == "Napping.\n\nrested"
    assert "nap" in [getattr(event.activity, "name", "") for event in news]


async def test_siblings_start_together_whatever_the_cap_and_what_stands_between(
    run, autojump_clock
):
    arrived, everyone = [], trio.Event()

    async def meet() -> str:
        arrived.append(1)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return "met"

    step = [hire("w"), call("todo_write", todos=[]), hire("w"), hire("w")]
    async with run(
        by_role(boss=[step], w=[call("meet")]), meet, limits={"parallel_tools": 1}
    ) as runtime:
        assert (await runtime.send("boss")).text.count("met") == 3


async def test_a_child_has_no_more_than_its_parent_gave(run, tmp_path):
    async def where(context: ToolContext) -> str:
        return context.workspace.root.name

    (tmp_path / "sub").mkdir()
    model = by_role(
        boss=[
            hire("w", folder="sub", tools=["where", "subagent"]),
            hire("w", folder=".."),
            hire("w", model="x/y"),
        ],
        w=[call("where"), call("nap", seconds=0), hire("x", tools=["nap"]), hire("x")],
        x=[call("where"), call("ask_user", question="?")],
    )
    async with run(model, where, nap) as runtime:
        results = (await runtime.send("boss")).text.split(" | ")
    assert [results[0], results[3]] == ["sub", "sub"]
    assert "no tool 'nap'" in results[1] and "cannot give 'nap'" in results[2]
    assert "no tool 'ask_user'" in results[4]
    assert results[5].startswith("Error") and "no model 'x/y'" in results[6]


async def test_calls_past_a_limit_are_refused_and_not_queued(run, autojump_clock):
    model = by_role(wide=[[hire("w")] * 3], w=[call("nap", seconds=1)], deep=[hire("deep")])
    async with run(model, nap, limits={"subagents": 2}) as runtime:
        wide = (await runtime.send("wide")).text
        assert (wide.count("rested"), wide.count("the limit"), trio.current_time()) == (2, 1, 1)
        assert "nest 2 deep" in (await runtime.send("deep")).text


async def test_a_childs_failure_is_a_tool_error(run, autojump_clock):
    async with run(by_role(boss=[hire("w")], w=[ModelError("No balance.")])) as runtime:
        task = await runtime.send("boss")
    assert (task.state, task.text) == (
        "completed",
        "Error: Subagent w ended as failed. No balance.",
    )


async def test_the_budget_is_for_the_whole_tree(run, autojump_clock):
    costly = Completion(AssistantMessage("Done."), usage=Usage(5000, 0))
    async with run(by_role(boss=[[hire("w")] * 2], w=[costly]), limits={"tokens": 9000}) as runtime:
        task = await runtime.send("boss")
    assert task.status.message.metadata == {"code": "token_budget"}


async def test_cancelling_the_parent_stops_every_descendant_first(run, autojump_clock, store):
    stopped = []

    async def cling() -> None:
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(2)
            stopped.append(True)

    async with run(
        by_role(boss=[[hire("w")] * 2], w=[hire("x")], x=[call("cling")]), cling
    ) as runtime:
        task = await runtime.start("boss")
        await trio.sleep(1)
        await runtime.cancel(task.id)
        assert (stopped, await store.count_tasks()) == ([True, True], {"canceled": 5})


async def test_after_a_restart_children_are_picked_up_where_they_were(run, autojump_clock, store):
    deeds = []

    async def deed(name: str) -> str:
        deeds.append(name)
        return name

    model = by_role(
        boss=[[hire("quick"), hire("slow")]],
        quick=[call("deed", name="q")],
        slow=[call("deed", name="s"), call("nap", seconds=10)],
    )
    async with run(model, deed, nap) as runtime:
        task = await runtime.start("boss")
        await trio.sleep(1)
    async with run(model, deed, nap) as runtime:
        assert (await runtime.wait(task.id)).text == "q | s | rested"
    assert (sorted(deeds), await store.count_tasks()) == (["q", "s"], {"completed": 3})


async def test_a_child_that_its_parent_does_not_pick_up_is_stopped(run, autojump_clock, store):
    model = by_role(boss=[hire("w")], w=[call("nap", seconds=1000)])
    async with run(model, nap) as runtime:
        await runtime.start("boss")
        await trio.sleep(1)

    @declare(resumable=True)
    async def forgetful(turn):
        await turn.say("I had no subagent.")

    async with open_runtime(agent=forgetful, store=store.reopen()):
        await trio.sleep(60)
        assert await store.count_tasks() == {"completed": 1, "canceled": 1}


async def test_a_step_stores_no_more_for_the_subagents_that_came_before(run, autojump_clock, store):
    naps = [call("nap", seconds=seconds) for seconds in range(10)]
    async with run(by_role(boss=[[hire("w")] * 16, *naps]), nap) as runtime:
        await runtime.send("boss", context_id="c")
    log = (await store.load_session(SessionKey(Owner("default", "default"), "c"))).log
    spent = [entry.json for entry in log if getattr(entry, "kind", "") == "agent.spent"]
    assert len(spent[-1]) < 2 * len(spent[0])
