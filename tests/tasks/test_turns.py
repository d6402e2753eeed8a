"""What an agent can do with its turn."""

import sys

import pytest
import trio

from tercet.actors import DataPart, FilePart, TaskNotWaiting, TextPart, UnsupportedContent, declare


async def test_the_reply_is_whole_and_first_however_it_was_made(runtime, autojump_clock):
    assert (await runtime.send("chunks 3")).artifacts[0].parts == (TextPart("0 1 2 "),)
    task = await runtime.send("artifacts")
    assert [artifact.name for artifact in task.artifacts] == ["reply", "a.bin", "facts"]
    assert (task.text, task.artifacts[1].parts[0].content) == ("see attached", b"\x00\xff")


async def test_a_turn_sees_every_kind_of_part(run, autojump_clock):
    async def describe(turn):
        await turn.say(repr((turn.text, [file.name for file in turn.files], turn.data)))

    async with run(describe) as runtime:
        task = await runtime.send("a", FilePart(b"", name="f"), DataPart([1]), "b")
    assert task.text == repr(("a\nb", ["f"], [[1]]))


async def test_artifacts_grow_by_chunks_and_are_replaced_by_name(run, autojump_clock):
    async def write(turn):
        await turn.artifact("draft", "old")
        await turn.artifact("log", "a", append=True)
        await turn.artifact("log", DataPart(1), "b", append=True)
        await turn.artifact("log", "c", append=True, last=True, metadata={"lines": 3})
        await turn.artifact("draft", "new")

    async with run(write) as runtime:
        task = await runtime.send("")
        assert await runtime.get(task.id) == task
    draft, log = task.artifacts
    assert (draft.text, log.metadata) == ("new", {"lines": 3})
    assert log.parts == (TextPart("a"), DataPart(1), TextPart("bc"))


async def test_restating_replaces_only_this_turns_words(run, autojump_clock):
    async def waver(turn):
        await turn.say("wrong")
        await turn.restate(turn.text)
        await turn.require_input("More?")

    async with run(waver) as runtime:
        task = await runtime.send("one ")
        assert (await runtime.send("two", task_id=task.id)).text == "one two"


async def test_a_task_pauses_and_continues_any_number_of_times(runtime, autojump_clock):
    task = await runtime.send("ask first?")
    assert (task.state, task.status.message.text) == ("input-required", "first?")
    assert (await runtime.send("auth token?", task_id=task.id)).state == "auth-required"
    done = await runtime.send("fine", task_id=task.id)
    assert (done.id, done.state, done.text) == (task.id, "completed", "fine")
    said = ["ask first?", "first?", "auth token?", "token?", "fine"]
    assert [message.text for message in done.history] == said
    with pytest.raises(TaskNotWaiting, match="completed"):
        await runtime.send("again", task_id=task.id)


async def test_a_question_from_inside_a_nursery_unwinds_the_turn(run, autojump_clock):
    async def parallel(turn):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            nursery.start_soon(turn.require_input, "Which?")

    async with run(parallel) as runtime:
        assert (await runtime.send("")).state == "input-required"


async def test_history_holds_the_conversation_but_no_failed_or_rejected_turn(
    runtime, autojump_clock
):
    for text in "hi", "raise oops", "reject no", "say-and-ask so?":
        await runtime.send(text, context_id="c")
    history = (await runtime.send("history", context_id="c")).text
    assert history == "user:hi|agent:hi|user:say-and-ask so?|agent:one two \nso?"


async def test_state_and_history_belong_to_one_caller_and_context(runtime, autojump_clock):
    counts = [
        (await runtime.send("count", context_id=context, caller=caller)).text
        for context, caller in ("ca", "ca", "cb", "da")
    ]
    await trio.sleep(3600)
    assert [*counts, (await runtime.send("count", context_id="c", caller="a")).text] == list(
        "12113"
    )


@pytest.mark.parametrize("value", [object(), "x" * 2_000_000, "\ud800"], ids=["odd", "big", "bad"])
async def test_state_that_cannot_be_stored_fails_the_turn_and_keeps_the_old(
    run, autojump_clock, value
):
    async def hoard(turn):
        await turn.say(repr(turn.state))
        turn.state["kept"] = value if turn.text == "bad" else 1

    async with run(hoard) as runtime:
        await runtime.send("good", context_id="c")
        failed = await runtime.send("bad", context_id="c")
        assert "turn.state could not be stored" in failed.status.message.text
        assert (await runtime.send("good", context_id="c")).text == "{'kept': 1}"


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda turn: sys.exit(2), "failed with SystemExit: 2"),
        (lambda turn: turn.emit("text"), "expected an activity"),
        (lambda turn: turn.say(5), "expected a str, got int"),
        (lambda turn: turn.say("\ud800"), "surrogates not allowed"),
        (lambda turn: turn.artifact("a", DataPart(object())), "type object is unsupported"),
        (lambda turn: turn.artifact("a", FilePart("text")), "must be bytes"),
        (lambda turn: turn.artifact("a", {"k": 1}), "got dict"),
        (lambda turn: turn.artifact("reply", "x"), "cannot be named 'reply'"),
        (lambda turn: turn.artifact("a"), "at least one part"),
        (lambda turn: turn.require_input(), "at least one part"),
        (lambda turn: trio.to_thread.run_sync(str, "answer"), "answers with `turn.say`"),
    ],
)
async def test_a_misused_turn_fails_its_own_task_with_the_reason(
    run, autojump_clock, misuse, complaint
):
    async with run(misuse, turn_timeout=0) as runtime:
        task = await runtime.send("")
        assert runtime.system.statistics().restarts == 0
    assert task.state == "failed" and complaint in task.status.message.text


async def test_data_is_copied_when_it_is_handed_over(run, autojump_clock):
    async def mutate(turn):
        data = {"n": 1}
        await turn.artifact("a", DataPart(data))
        data["n"] = 2

    async with run(mutate) as runtime:
        assert (await runtime.send("")).artifacts[0].parts[0].data == {"n": 1}


async def test_a_turn_that_has_ended_cannot_speak_in_the_next(run, autojump_clock):
    turns = []

    async def leak(turn):
        turns.append(turn)
        await turns[0].say("mine")
        await turn.require_input("And?")

    async with run(leak) as runtime:
        task = await runtime.send("", task_id=(await runtime.send("")).id)
    assert (task.text, task.state) == ("mine", "failed")


async def test_an_agents_error_reaches_the_caller_without_secrets(run, autojump_clock):
    async with run(server={"token": "s3cret-token"}) as runtime:
        task = await runtime.send("raise bad s3cret-token")
    assert task.status.message.text == "The agent failed with ValueError: bad [hidden]"


async def test_a_part_that_the_agent_does_not_take_makes_no_task(run, autojump_clock):
    @declare(accepts=["text/plain", "image/*"], links=False)
    async def look(turn):
        await turn.say("seen")

    async with run(look) as runtime:
        for part in FilePart(b"", name="a.pdf"), DataPart(1), FilePart(url="x:y", name="a.png"):
            with pytest.raises(UnsupportedContent, match=r"parts\[1\]"):
                await runtime.send("hi", part)
        assert await runtime.tasks() == []
        assert (await runtime.send(FilePart(b"", media_type="Image/PNG; x=y"))).text == "seen"
