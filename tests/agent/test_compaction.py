import pytest
import trio

from tercet.actors.agent.prompting import tokens_in
from tercet.actors.model import AssistantMessage, Completion, ContextOverflow, ModelInfo
from tercet.actors.storage.records import Owner, SessionKey
from tercet.actors.testing import ScriptedModel, call


async def fetch(size: int, page: int = 0) -> str:
    return str(page).ljust(size, "x")


def model_with(window, *, declared, steps=0, size=0):
    """Calls `fetch` that many times in all, and summarises when asked to."""
    pages = list(range(steps))

    async def answer(prompt):
        if sum(map(tokens_in, prompt.messages)) > window:
            model.overflows += 1
            raise ContextOverflow("Too long.")
        if "replaced by a summary" in prompt.messages[-1].text:
            model.summaries += 1
            return f"Summary {model.summaries}."
        return call("fetch", size=size, page=pages.pop()) if pages else "Done."

    model = ScriptedModel(otherwise=answer, info=ModelInfo("test/m", window if declared else None))
    model.overflows = model.summaries = 0
    return model


@pytest.mark.parametrize("declared", [True, False])
async def test_a_long_conversation_is_summarised_and_the_log_keeps_it_all(
    run, store, autojump_clock, declared
):
    model = model_with(2000, declared=declared)
    async with run(model, tools=[]) as runtime:
        for number in range(40):
            task = await runtime.send(f"Message {number}. ".ljust(600), context_id="c")
            assert task.text == "Done."
    before = model.prompts[-1].messages
    assert f"Summary {model.summaries}." in before[0].text and model.summaries > 1
    assert bool(model.overflows) != declared
    log = (await store.load_session(SessionKey(Owner("default", "default"), "c"))).log
    assert log[0].message.text.startswith("Message 0.")
    async with run(model, tools=[]) as runtime:
        await runtime.send("More", context_id="c")
    assert model.prompts[-1].messages[: len(before)] == before


async def test_a_long_turn_keeps_its_request_and_never_parts_a_call_from_its_result(
    run, autojump_clock
):
    model = model_with(3000, declared=True, steps=30, size=1500)
    async with run(model, fetch, tools=[]) as runtime:
        assert (await runtime.send("Fetch them all")).text == "Done."
    assert model.summaries > 1 and not model.overflows
    assert model.prompts[-1].messages[1].text == "Fetch them all"


async def test_old_results_are_trimmed_before_anything_is_summarised(run, autojump_clock):
    model = model_with(50_000, declared=True, steps=6, size=40_000)
    async with run(model, fetch, tools=[]) as runtime:
        await runtime.send("Go")
    assert not model.summaries and not model.overflows
    assert len(model.results[0]) < 6000 and len(model.results[-1]) == 40_000


async def test_a_message_that_cannot_fit_fails_alone(run, autojump_clock):
    model = model_with(2000, declared=True)
    async with run(model, tools=[]) as runtime:
        await runtime.send("Hello", context_id="c")
        assert (await runtime.send("x" * 20_000, context_id="c")).status.message.text == "Too long."
        assert (await runtime.send("Again", context_id="c")).text == "Done."


@pytest.mark.parametrize("declared", [True, False])
async def test_steering_that_cannot_fit_does_not_fail_every_later_turn(
    run, autojump_clock, declared
):
    async def fetch(size: int, page: int) -> None:
        await trio.sleep(5)

    model = model_with(2000, declared=declared, steps=1)
    async with run(model, fetch, tools=[]) as runtime:
        task = await runtime.start("Go", context_id="c")
        await trio.sleep(1)
        assert (await runtime.send("Mind this. " * 5000, task_id=task.id)).state == "failed"
        assert (await runtime.send("Again", context_id="c")).text == "Done."
    assert model.prompts[-1].messages[0].text.endswith(f"Summary {model.summaries}.")


@pytest.mark.parametrize("bulk", ["messages", "results", "arguments"])
async def test_a_conversation_can_move_to_a_far_smaller_model(run, autojump_clock, bulk):
    step = [call("fetch", size=9000, page=page) for page in range(20)]
    script = {"results": [step], "arguments": [call("fetch", size="9" * 50_000)]}.get(bulk, [])
    async with run(ScriptedModel("Hi.", *script, otherwise="OK."), fetch, tools=[]) as runtime:
        for text in ["Hello", *["word " * (2000 if bulk == "messages" else 1)] * 3]:
            await runtime.send(text, context_id="c")
    model = model_with(2000, declared=True)
    async with run(model, fetch, tools=[]) as runtime:
        assert (await runtime.send("And?", context_id="c")).text == "Done."
    assert not model.overflows  # Some servers would have cut the prompt without a word.


async def test_after_a_question_it_is_the_request_that_is_kept_and_not_the_answer(
    run, autojump_clock
):
    model = model_with(4000, declared=True, steps=20, size=1500)
    model.script.append(call("ask_user", question="All?"))
    async with run(model, fetch, tools=["plan"]) as runtime:
        task = await runtime.send("Fetch them")
        assert (await runtime.send("Yes", task_id=task.id)).text == "Done."
    assert model.summaries and model.prompts[-1].messages[1].text == "Fetch them"


async def test_a_summary_that_was_cut_off_says_so(run, autojump_clock):
    cut = Completion(AssistantMessage("So far"), "length")
    model = ScriptedModel("One.", cut, "Two.", info=ModelInfo("test/m", 2000))
    async with run(model, tools=[]) as runtime:
        for letter in "ab":
            await runtime.send(letter * 3500, context_id="c")
    assert model.prompts[-1].messages[0].text.endswith("So far\n[The summary was cut off here.]")


async def test_instructions_outlast_a_summary(run, tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in {"AGENTS.md": "Be kind.", "sub/AGENTS.md": "Be brief.", "sub/a": "a"}.items():
        (tmp_path / name).write_text(text)
    model = model_with(5000, declared=True)
    async with run(model, tools=["read"]) as runtime:
        model.script.append(call("read_file", path="sub/a"))
        while not model.summaries:
            await runtime.send("word " * 500, context_id="c")
        model.script.append(call("read_file", path="sub/a"))
        await runtime.send("Again", context_id="c")
    assert "Be kind." in model.prompts[-1].messages[0].text and "Be brief." in model.results[-1]
