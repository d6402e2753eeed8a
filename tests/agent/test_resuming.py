"""Turns that a crash or a shutdown cuts short."""

import copy
import itertools

import pytest
import trio

from tercet.actors import declare, tool
from tercet.actors.model import AssistantMessage, ModelInfo, TextDelta
from tercet.actors.testing import MemoryStore, ScriptedModel, call, virtual_clock
from tercet.runtime import Settings, open_runtime


class Recorder(MemoryStore):
    """Keeps what a crash after each commit would leave, with the effects done by the next."""

    def __init__(self, effects):
        super().__init__(durable=True)
        self.effects, self.crashes, self._last = effects, [], None

    async def commit(self, writes):
        if self._last is not None:
            self.crashes.append((self._last, list(self.effects)))
        errors = await super().commit(writes)
        self._last = copy.deepcopy(self.reopen())
        return errors


def scenario(effects):
    async def pay(who: str) -> str:
        effects.append(who)
        await trio.sleep(1)
        return f"paid {who}"

    @tool(read_only=True)
    async def look() -> str:
        await trio.sleep(1)
        return "looked"

    scripts = {
        "boss": [
            AssistantMessage("One.", "r", (call("look"), call("pay", who="a"))),
            AssistantMessage(
                "Two.", "r", (call("subagent", name="w", prompt="w"), call("pay", who="b"))
            ),
            "Three.",
        ],
        "w": [call("pay", who="c"), "Child done."],
    }

    async def answer(prompt):
        await trio.sleep(1)
        step = sum(isinstance(message, AssistantMessage) for message in prompt.messages)
        return scripts[prompt.messages[0].text][step]

    model = ScriptedModel(otherwise=answer)
    return model, {"models": model, "tools": [pay, look], "clock": virtual_clock()}


async def test_a_crash_after_any_commit_repeats_no_effect_and_no_text(autojump_clock):
    recorder = Recorder(effects := [])
    async with open_runtime(store=recorder, **scenario(effects)[1]) as runtime:
        task = await runtime.wait((await runtime.start("boss")).id)
    assert len(recorder.crashes) > 10
    doubts = 0
    for store, effects in recorder.crashes:
        model, options = scenario(effects)
        async with open_runtime(store=store, **options) as runtime:
            resumed = await runtime.wait(task.id)
        assert (resumed.state, resumed.text) == ("completed", "One.\n\nTwo.\n\nThree.")
        assert sorted(effects) == ["a", "b", "c"]
        assert (model.results[0], model.results[2]) == ("looked", "Child done.")
        doubts += "outcome is unknown" in str(model.prompts)
    assert doubts >= 3


async def test_deploys_do_not_count_as_tries_and_unstored_text_is_said_once(run, autojump_clock):
    lives = itertools.count()

    class Slow(ScriptedModel):
        async def complete(self, prompt, listener):
            if prompt.messages[-1].text == "steer" and next(lives) < 5:
                await listener(TextDelta("Half"))
                await trio.sleep_forever()
            return await super().complete(prompt, listener)

    async def wait() -> None:
        await trio.sleep(1)

    model = Slow(AssistantMessage("One.", "", (call("wait"),)), "Whole.")
    async with run(model, wait) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(0.5)
        await runtime.start("steer", task_id=task.id)
        await trio.sleep(5)
    for _ in range(5):
        async with run(model, wait) as runtime:
            await trio.sleep(1)
            resumed = await runtime.get(task.id)
    assert (resumed.state, resumed.text) == ("completed", "One.\n\nWhole.")
    assert [m.text for m in model.prompts[-1].messages].count("steer") == 1


@pytest.mark.parametrize(
    ("resumable", "runs", "words"), [(False, 1, "restarted"), (True, 3, "3 times")]
)
async def test_a_turn_that_keeps_dying_is_given_up(autojump_clock, resumable, runs, words):
    lives, store = [], MemoryStore(durable=True)

    @declare(resumable=resumable)
    async def deadly(turn):
        lives.append(turn.resumed)
        await trio.sleep_forever()

    for life in range(5):
        async with open_runtime(Settings(shutdown_timeout=0), agent=deadly, store=store) as runtime:
            if not life:
                task = await runtime.start("Go")
            await trio.sleep(1)
            task = await runtime.get(task.id)
            store = copy.deepcopy(store.reopen())
    assert lives == [False, True, True][:runs]
    assert task.state == "failed" and words in task.status.message.text


async def test_without_a_durable_store_a_shutdown_fails_the_turn(autojump_clock):
    async def forever(prompt):
        await trio.sleep_forever()

    async with open_runtime(
        models=ScriptedModel(forever), store=(store := MemoryStore())
    ) as runtime:
        await runtime.start("Go")
    assert await store.count_tasks() == {"failed": 1}


async def test_the_model_that_a_message_chose_is_not_lost_in_a_crash(autojump_clock):
    model = ScriptedModel(otherwise="Hi.", info=ModelInfo("t/m", None, ("low",)))
    recorder = Recorder([])
    async with open_runtime(store=recorder, models=model) as runtime:
        task = await runtime.start("Go", metadata={"tercet": {"reasoningEffort": "low"}})
        await runtime.wait(task.id)
    for store, _ in recorder.crashes:
        async with open_runtime(store=store, models=model) as runtime:
            await runtime.wait(task.id)
    assert len(model.prompts) > 1 and {p.reasoning_effort for p in model.prompts} == {"low"}
