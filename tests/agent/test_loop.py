from typing import Annotated

import pytest
import trio
from msgspec import Meta, Struct

from tercet.actors import FilePart, TaskNotWaiting, ToolContext, ToolError, UnsupportedContent, tool
from tercet.actors.activity import Notice, Plan, Thought, Titled, ToolOutput, ToolUpdate
from tercet.actors.model import (
    AssistantMessage,
    Completion,
    ModelError,
    ModelInfo,
    Retrying,
    TextDelta,
    ToolCall,
    Usage,
    UserMessage,
)
from tercet.actors.testing import ScriptedModel, call, collect


async def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


@tool(read_only=True)
async def look(seconds: float) -> str:
    await trio.sleep(seconds)
    return f"looked {seconds:g} until {trio.current_time():g}"


async def act(seconds: float) -> str:
    await trio.sleep(seconds)
    return f"acted until {trio.current_time():g}"


def texts(prompt):
    return [message.text for message in prompt.messages]


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def test_a_tools_schema_comes_from_its_signature():
    class Point(Struct):
        x: int

    def plot(
        context: ToolContext,
        title: Annotated[str, Meta(description="Why")],
        at: list[Point] | None = None,
    ):
        """Plot."""

    spec = tool(plot).spec
    point = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    assert (spec.name, spec.description, spec.parameters["required"]) == (
        "plot",
        "Plot.",
        ["title"],
    )
    assert spec.parameters["properties"]["title"] == {"type": "string", "description": "Why"}
    assert spec.parameters["properties"]["at"]["anyOf"][0] == {"type": "array", "items": point}
    with pytest.raises(TypeError, match="`untyped` must be a named parameter with a type"):
        tool(name="f")(lambda untyped: None)


async def test_a_turn_streams_its_thoughts_calls_and_text(run, autojump_clock):
    async def noisy(context: ToolContext) -> None:
        await context.output("line")

    calls = (call("add", a=1, b="2"), call("noisy"))
    model = ScriptedModel(AssistantMessage("Let me see.", "Hmm.", calls), "It is 3.")
    async with run(model, add, noisy) as runtime:
        events = await collect(runtime.stream("What is one plus two, please?"))
        task = await runtime.get(events[0].id)
    assert (task.state, task.text) == ("completed", "Let me see.\n\nIt is 3.")
    assert model.results == ["3", "(No output.)"]
    assert model.prompts[1].messages[1].reasoning == "Hmm."
    assert of(events, Thought | ToolOutput | Titled) == [
        Titled("What is one plus two,"),
        Thought("Hmm."),
        ToolOutput("1.1", "line"),
    ]
    updates = [(e.status, e.result) for e in of(events, ToolUpdate) if e.name == "add"]
    assert updates == [("pending", None), ("running", None), ("completed", "3")]


async def test_reads_overlap_up_to_a_cap_and_effects_run_alone_in_order(run, autojump_clock):
    step = [call("look", seconds=s) for s in (3, 3, 3)] + [call("act", seconds=1)] * 2
    model = ScriptedModel([*step, call("look", seconds=2), call("look", seconds=1)], "Done.")
    async with run(model, look, act, limits={"parallel_tools": 2}) as runtime:
        await runtime.send("Go")
    assert sorted(model.results[:3]) == ["looked 3 until 3"] * 2 + ["looked 3 until 6"]
    assert model.results[3:] == [
        "acted until 7",
        "acted until 8",
        "looked 2 until 10",
        "looked 1 until 9",
    ]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (call("add", a="x"), "Bad arguments: Expected `int`, got `str` - at `$.a`"),
        (call("add", a=1, c=1), "unknown field `c`"),
        (ToolCall("1", "add", '{"a": '), "must be a JSON object"),
        (ToolCall("1", "add", "[1]"), "must be a JSON object"),
        (call("subtract"), "There is no tool 'subtract'. The tools are: add, fault."),
        (call("fault", how="raise"), "The tool failed with KeyError: '[hidden]'"),
        (call("fault", how="explain"), "Error: Try a bigger one."),
        (call("fault", how="exit"), "SystemExit"),
    ],
)
async def test_a_call_that_goes_wrong_is_a_result_for_the_model(run, autojump_clock, bad, words):
    async def fault(how: str) -> None:
        errors = {"raise": KeyError("s3cret-token"), "explain": ToolError("Try a bigger one.")}
        raise errors.get(how, SystemExit())

    model = ScriptedModel(bad, "Sorry.")
    async with run(model, add, fault, tools=[], server={"token": "s3cret-token"}) as runtime:
        assert (await runtime.send("Go")).text == "Sorry."
    assert words in model.results[0]


async def test_a_plain_function_runs_in_a_thread_and_a_long_result_is_cut(run):
    def shout(times: int) -> str:
        assert not trio.lowlevel.in_trio_task()
        return "a" * times + "z"

    model = ScriptedModel(call("shout", times=1_000_000), "Loud.")
    async with run(model, shout) as runtime:
        await runtime.send("Go")
    (result,) = model.results
    assert len(result) < 50_100 and "left out" in result and result.endswith("az")


async def test_each_prompt_begins_with_the_one_before(run, tmp_path):
    model = ScriptedModel(call("add", a=1), "One.", "Two.", "Three.")
    (tmp_path / "AGENTS.md").write_text("Be kind.")
    async with run(model, add, tools=["read"]) as runtime:
        await runtime.send("a", context_id="c")
    async with run(model, add, tools=["read"]) as runtime:
        await runtime.send("b", context_id="c")
        (tmp_path / "AGENTS.md").write_text("Be brief.")
        await runtime.send("c", context_id="c")
    for before, after in zip(model.prompts, model.prompts[1:], strict=False):
        assert (after.system, after.tools) == (before.system, before.tools)
        assert after.messages[: len(before.messages)] == before.messages
    first, *_, news, last = texts(model.prompts[-1])
    assert "Be kind." in first and "Be brief." in news and last == "c"


async def test_usage_adds_up_and_is_stored_with_the_task(run, autojump_clock):
    model = ScriptedModel(
        Completion(AssistantMessage("", "", (call("add", a=1),)), usage=Usage(100, 10, 50)),
        Completion(AssistantMessage("Done."), usage=Usage(120, 5, 100)),
        info=ModelInfo("test/m", 10_000),
    )
    async with run(model, add) as runtime:
        report = (await runtime.get((await runtime.send("Go")).id)).status.usage
    assert (report.total, report.context_tokens, report.context_window) == (
        Usage(220, 15, 150),
        125,
        10_000,
    )


async def test_a_prompt_that_the_server_cut_is_reported(run, autojump_clock):
    model = ScriptedModel(Completion(AssistantMessage("Eh?"), usage=Usage(2048, 2)))
    async with run(model) as runtime:
        task = await runtime.send("word " * 20_000)
    assert task.state == "completed" and "probably cut the prompt" in task.status.message.text


@pytest.mark.parametrize(
    ("limits", "varied", "code", "steps"),
    [
        ({"steps": 4}, True, "max_steps", 4),
        ({"tokens": 250}, True, "token_budget", 3),
        ({}, False, "repeats", 8),
    ],
)
async def test_a_runaway_is_stopped_with_its_reason(
    run, autojump_clock, limits, varied, code, steps
):
    async def again(prompt):
        message = AssistantMessage("", "", (call("add", a=len(prompt.messages) * varied),))
        return Completion(message, usage=Usage(90, 10))

    model = ScriptedModel(otherwise=again)
    async with run(model, add, limits=limits) as runtime:
        task = await runtime.send("Go", context_id="c")
        assert (task.state, task.status.message.metadata) == ("failed", {"code": code})
        assert "limits." in task.status.message.text and len(model.prompts) == steps
        assert sum("times in a row" in text for text in texts(model.prompts[-1])) == 2 * (
            not varied
        )
        model.script.append("Fine.")
        assert (await runtime.send("Stop that", context_id="c")).text == "Fine."


async def test_what_the_output_limit_cut_off_is_neither_run_nor_passed_off(run, autojump_clock):
    model = ScriptedModel(
        Completion(AssistantMessage("", "", (call("act", seconds=1),)), "length"),
        Completion(AssistantMessage("Half"), "length"),
    )
    async with run(model, act) as runtime:
        task = await runtime.send("Go")
    assert "not run" in model.results[0] and trio.current_time() == 0
    assert (task.state, task.text, task.status.message.metadata) == (
        "failed",
        "Half",
        {"code": "max_tokens"},
    )


async def test_a_retry_takes_back_only_its_own_steps_text(run, autojump_clock):
    class Shaky(ScriptedModel):
        async def complete(self, prompt, listener):
            await listener(TextDelta("Wrong"))
            await listener(Retrying("It broke.", 0.5))
            return await super().complete(prompt, listener)

    model = Shaky(AssistantMessage("One.", "", (call("add", a=1),)), "Two.")
    async with run(model, add) as runtime:
        events = await collect(runtime.stream("Go"))
        assert (await runtime.get(events[0].id)).text == "One.\n\nTwo."
    assert "It broke." in of(events, Notice)[0].text


async def test_a_message_to_a_working_task_steers_its_next_step(run, autojump_clock):
    model = ScriptedModel(call("act", seconds=10), "In French.")
    async with run(model, act) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(1)
        steered = await runtime.send("In French!", task_id=task.id)
        with pytest.raises(TaskNotWaiting):
            await runtime.send("Too late", task_id=task.id)
    assert texts(model.prompts[1])[2:] == ["acted until 10", "In French!"]
    assert (steered.id, steered.text, len(steered.history)) == (task.id, "In French.", 2)


async def test_steering_during_the_last_answer_gets_another(run, autojump_clock):
    async def slowly(prompt):
        await trio.sleep(10)
        return "First."

    model = ScriptedModel(slowly, "Second.")
    async with run(model) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(1)
        assert (await runtime.send("Also this", task_id=task.id)).text == "First.\n\nSecond."


async def test_steering_takes_the_place_of_a_question_not_yet_asked(run, autojump_clock):
    model = ScriptedModel(
        [call("act", seconds=5), call("ask_user", question="Where?")], "Oslo, then."
    )
    async with run(model, act) as runtime:
        task = await runtime.start("Go")
        assert (await runtime.send("To Oslo", task_id=task.id)).text == "Oslo, then."


async def test_todos_become_plans(run, autojump_clock):
    todos = [{"content": "a", "status": "completed"}, {"content": "b", "status": "pending"}]
    model = ScriptedModel(
        [call("todo_write", todos=todos), call("todo_write", todos=todos * 2)], "OK"
    )
    async with run(model) as runtime:
        (plan,) = of(await collect(runtime.stream("Go")), Plan)
    assert [todo.content for todo in plan.todos] == ["a", "b"] and model.results[1].startswith(
        "Error"
    )


async def test_questions_pause_the_task_one_by_one_and_outlast_restarts(run, autojump_clock):
    questions = [call("ask_user", question=question) for question in ("Where?", "When?")]
    model = ScriptedModel([call("act", seconds=1), *questions], "Booked.")
    async with run(model, act) as runtime:
        task = await runtime.send("Book")
    for question, answer in ("Where?", "Oslo"), ("When?", "May"):
        assert (task.state, task.status.message.text) == ("input-required", question)
        async with run(model, act) as runtime:
            task = await runtime.send(answer, task_id=task.id)
    assert (task.text, model.results) == ("Booked.", ["acted until 1", "Oslo", "May"])


async def test_a_new_task_may_overtake_a_question_which_can_still_be_answered(run, autojump_clock):
    model = ScriptedModel(call("ask_user", question="Where?"), "Sure.", "Booked.")
    async with run(model) as runtime:
        paused = await runtime.send("Book", context_id="c")
        assert (await runtime.send("A joke first", context_id="c")).text == "Sure."
        assert (await runtime.send("Oslo", task_id=paused.id)).text == "Booked."
    assert "not answered" in model.results[0]
    assert texts(model.prompts[-1])[-1] == "In answer to your earlier question (Where?):\nOslo"


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
async def test_an_interrupted_step_leaves_a_valid_and_truthful_history(run, autojump_clock, ending):
    step = [call("act", seconds=1), call("act", seconds=1000), call("act", seconds=1)]
    model = ScriptedModel(step, "Next.")
    async with run(model, act) as runtime:
        task = await runtime.start("Go", context_id="c")
        await trio.sleep(5)
        await (runtime.cancel if ending == "cancel" else runtime.wait)(task.id)
        assert (await runtime.send("And?", context_id="c")).text == "Next."
    done, begun, unbegun = model.results
    assert done == "acted until 1" and "outcome is unknown" in begun and "safe to repeat" in unbegun


async def test_text_heard_before_a_cancel_stays_and_a_failed_request_does_not(run, autojump_clock):
    class Halting(ScriptedModel):
        async def complete(self, prompt, listener):
            if prompt.messages[-1].text == "Tell":
                await listener(TextDelta("Once upon"))
                await trio.sleep_forever()
            return await super().complete(prompt, listener)

    model = Halting(ModelError("Refused."), "Fine.")
    async with run(model) as runtime:
        task = await runtime.start("Tell", context_id="c")
        await trio.sleep(1)
        await runtime.cancel(task.id)
        assert (await runtime.send("Poison", context_id="c")).state == "failed"
        await runtime.send("Next", context_id="c")
    assert texts(model.prompts[-1]) == ["Tell", "Once upon\n[Interrupted here.]", "Next"]


async def test_a_conversation_begun_in_another_mode_goes_on(run, autojump_clock):
    model = ScriptedModel("One.", "Two.", "Three.")
    for mode, text in zip(("llm", "agent", "llm"), "abc", strict=True):
        async with run(model, mode=mode) as runtime:
            await runtime.send(text, context_id="c")
    assert texts(model.prompts[1]) == ["a", "One.", "b"]
    assert texts(model.prompts[2]) == ["a", "One.", "b", "Two.", "c"]


class Two:
    def __init__(self, *script):
        self.blind = ScriptedModel(*script, otherwise="Blind.", info=ModelInfo("t/blind"))
        self.sighted = ScriptedModel(
            otherwise="Seen.", info=ModelInfo("t/sighted", None, ("low",), True)
        )

    def get(self, name=None):
        return self.sighted if name == "t/sighted" else self.blind.get(name)

    def listed(self):
        return [self.blind.info, self.sighted.info]


async def test_the_model_belongs_to_the_session_and_changes_from_the_next_step(run, autojump_clock):
    models = Two(call("act", seconds=10))
    async with run(models, act) as runtime:
        task = await runtime.start("Go on", context_id="c")
        await trio.sleep(1)
        await runtime.configure("c", model="t/sighted", reasoning_effort="low")
        assert (await runtime.wait(task.id)).text == "Seen."
    async with run(models, act) as runtime:
        assert [(await runtime.send("Hi", context_id=c)).text for c in "cd"] == ["Seen.", "Blind."]
        assert (await runtime.configure("c")).title == "Go on"
    assert [prompt.reasoning_effort for prompt in models.sighted.prompts] == ["low", "low"]


async def test_images_reach_only_models_that_see_them(run, autojump_clock):
    models, image = Two(), FilePart(b"PNG", media_type="image/png")
    async with run(models) as runtime:

        def send(*content, model):
            return runtime.send(*content, context_id="c", metadata={"tercet": {"model": model}})

        with pytest.raises(UnsupportedContent, match="t/blind sees no images"):
            await runtime.send(image, context_id="c")
        await send("This?", image, model="t/sighted")
        await send("Now you", model="t/blind")
        assert "must be one of" in (await send("Hi", model="t/dear")).status.message.text
    assert models.sighted.prompts[0].messages[0].images
    assert models.blind.prompts[0].messages[0] == UserMessage(
        "This?\n[An image was here, which this model cannot see.]"
    )


async def test_steering_with_an_image_that_cannot_be_seen_is_reported(run, autojump_clock):
    async with run(Two(call("act", seconds=10)), act) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(1)
        image = FilePart(b"PNG", media_type="image/png")
        (notice,) = of(await collect(runtime.stream(image, task_id=task.id)), Notice)
    assert "t/blind sees no images" in notice.text


async def test_an_image_that_the_provider_refuses_goes_and_its_words_stay(run, autojump_clock):
    script = call("act", seconds=10), ModelError("Bad image."), "Fine."
    model = ScriptedModel(*script, info=ModelInfo("t/m", images=True))
    async with run(model, act) as runtime:
        task = await runtime.start("Go", context_id="c")
        await trio.sleep(1)
        await runtime.send("Not that one", FilePart(b"?", media_type="image/png"), task_id=task.id)
        await runtime.send("Go on", context_id="c")
    steering = model.prompts[-1].messages[-2]
    assert steering.text.startswith("Not that one") and not steering.images


async def test_reasoning_that_is_not_sent_back_is_not_taken_for_a_cut_prompt(run, autojump_clock):
    thinker = AssistantMessage("", "Hmm. " * 10_000, (call("add", a=1),))
    model = ScriptedModel(thinker, Completion(AssistantMessage("1"), usage=Usage(700, 1)))
    async with run(model, add) as runtime:
        assert (await runtime.send("Go")).status.message is None


@pytest.mark.parametrize("steered", [True, False])
async def test_a_tool_that_acted_before_its_question_is_not_said_to_have_done_nothing(
    run, autojump_clock, steered
):
    async def book(context: ToolContext) -> str:
        await trio.sleep(5)
        return await context.ask("A receipt?")

    model = ScriptedModel(call("book"), "OK.")
    async with run(model, book) as runtime:
        task = await runtime.start("Book", context_id="c")
        await trio.sleep(1)
        await runtime.send("Stop", **({"task_id": task.id} if steered else {"context_id": "c"}))
    assert "may have had effects" in model.results[0]


async def test_a_step_is_stored_in_as_few_commits_as_are_safe(run, store, autojump_clock):
    sizes, commit = [], store.commit

    async def counted(writes):
        sizes.append(sum(len(write.log) for write in writes))
        return await commit(writes)

    store.commit = counted
    model = ScriptedModel(*[call("act", seconds=n) for n in range(1, 21)], "Done.")
    async with run(model, act) as runtime:
        await runtime.send("Go")
    assert len(sizes) <= 2 * 20 + 4


@pytest.mark.parametrize("wording", ["Be brief.", ""])
async def test_the_system_prompt_can_be_replaced_or_left_out(run, autojump_clock, wording):
    async with run(model := ScriptedModel("Hi."), system_prompt=wording) as runtime:
        await runtime.send("Hello")
    assert model.prompts[0].system == wording
