"""What an editor is shown of a turn."""

import pytest

from support.acp import (
    ELICITATION,
    FORMS,
    PERMISSION,
    RETRY,
    SUBAGENTS,
    Refusal,
    Stream,
    Thinks,
    choose,
    text,
)
from support.agents import puppet
from tercet.actors import DataPart, FilePart
from tercet.actors.activity import Proposal
from tercet.actors.model import AssistantMessage, Completion, ModelError, Usage
from tercet.actors.testing import call

BROKEN = "\n\n*(This was broken off.)*\n\n"
THOUGHTS = "agent_thought_chunk"
COMMITTED = {"text": "committed"}


async def test_a_turn_shows_its_title_thoughts_plan_words_and_usage(edit):
    todos = [{"content": "Look", "status": "in_progress"}]
    first = AssistantMessage("Planning.", "Hm.", (call("todo_write", todos=todos),))
    async with edit(first, Completion(AssistantMessage("Done."), usage=Usage(70, 7))) as editor:
        assert await editor.prompt("Please  look\ninto this") == "end_turn"
    updates = editor.updates
    assert updates.of("session_info_update")[0]["title"] == "Please look into this"
    assert updates.messages(THOUGHTS) == ["Hm."]
    assert updates.messages() == ["Planning.", "\n\nDone."]
    assert updates.of("plan")[0]["entries"] == [{**todos[0], "priority": "medium"}]
    assert [updates.of("usage_update")[-1][key] for key in ("used", "size")] == [77, 100_000]


@pytest.mark.parametrize("who", ["agent", "llm", "subagent"])
@pytest.mark.parametrize(
    ("mode", "events", "chunks", "messages", "thoughts"),
    [
        ("live", [RETRY, "Ri", "ght"], 2, ["Right"], []),
        ("live", ["Wro", RETRY, RETRY, "Ri", "ght"], 4, ["Wro" + BROKEN, "Right"], []),
        ("live", [Thinks("A"), RETRY, Thinks("B"), "Right"], 1, ["Right"], ["A" + BROKEN, "B"]),
        ("committed", [Thinks("A"), "Wro", RETRY, Thinks("B"), "Ri", "ght"], 1, ["Right"], ["B"]),
    ],
)
async def test_a_retry_is_invisible_unless_output_was_shown(
    edit, who, mode, events, chunks, messages, thoughts
):
    script = [Stream(*events)]
    if who == "subagent":
        script = [call("subagent", name="w", prompt="Work"), *script, "Done."]
    kind = "llm" if who == "llm" else "agent"
    async with edit(*script, offers=SUBAGENTS, acp={"text": mode}, mode=kind) as editor:
        await editor.prompt()
    children = [update["sessionId"] for update in editor.updates.of("subagent_update")]
    updates = editor.updates.within([*children, editor.id][0])
    assert (updates.messages(), updates.messages(THOUGHTS)) == (messages, thoughts)
    assert len(updates.of("agent_message_chunk")) == chunks


@pytest.mark.parametrize(("mode", "said"), [("live", ["\n\nWro" + BROKEN]), ("committed", [])])
async def test_a_model_failure_is_an_error_and_the_session_goes_on(edit, mode, said):
    first = AssistantMessage("Kept.", "", (call("list_files"),))
    script = first, Stream("Wro", ModelError("The balance is empty.")), "Next."
    async with edit(*script, acp={"text": mode}) as editor:
        with pytest.raises(Refusal, match="balance is empty") as caught:
            await editor.prompt()
        assert (caught.value.code, editor.updates.messages()) == (-32603, ["Kept.", *said])
        assert (await editor.prompt(), editor.updates.said) == ("end_turn", "Next.")


@pytest.mark.parametrize("mode", ["agent", "llm"])
@pytest.mark.parametrize(
    ("finish", "reason"), [("length", "max_tokens"), ("content_filter", "refusal")]
)
async def test_a_reply_that_was_cut_off_is_kept_and_explained(edit, mode, finish, reason):
    cut = Completion(AssistantMessage("So far"), finish)
    offers = {"session": {"notices": {}}}
    async with edit(cut, cut, offers=offers, acp=COMMITTED, mode=mode) as editor:
        for _ in range(2):
            assert (await editor.prompt(), editor.updates.said) == (reason, "So far")
            assert "incomplete" in editor.updates.of("notice")[0]["title"]


async def test_too_many_steps_have_their_own_stop_reason(edit):
    async with edit(call("list_files"), limits={"steps": 1}) as editor:
        assert await editor.prompt() == "max_turn_requests"
        assert "limits.steps" in editor.updates.said


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ({"action": "accept", "content": {"answer": "Blue"}}, "Blue"),
        ({"action": "decline"}, "(The user declined to answer.)"),
    ],
)
async def test_a_question_is_a_form_where_the_editor_has_those(edit, reply, result):
    async with edit(call("ask_user", question="Colour?"), "Good.", offers=FORMS) as editor:
        editor.handlers[ELICITATION] = lambda _: reply
        assert (await editor.prompt(), editor.updates.said) == ("end_turn", "Good.")
    assert editor.asked(ELICITATION)[0]["params"]["message"] == "Colour?"
    assert (editor.model.results, editor.updates.calls[0]["status"]) == ([result], "completed")


@pytest.mark.parametrize("reply", [None, {"action": "cancel"}, {"nonsense": 1}])
async def test_otherwise_a_question_ends_the_turn_and_the_next_prompt_answers_it(edit, reply):
    asking = AssistantMessage("First:", "", (call("ask_user", question="Colour?"),))
    async with edit(asking, "Good.", offers=FORMS if reply else {}) as editor:
        editor.handlers[ELICITATION] = lambda _: reply
        assert await editor.prompt() == "end_turn"
        assert editor.updates.messages() == ["First:", "Colour?"]
        await editor.cancel()
        await editor.prompt("/board")
        assert (await editor.prompt("Blue"), editor.updates.said) == ("end_turn", "\n\nGood.")
    assert editor.model.results == ["Blue"]


async def test_a_prompt_is_not_lost_on_a_question_that_has_gone(edit):
    async with edit(agent=puppet) as editor:
        await editor.prompt("ask Why?")
        await editor.runtime.cancel((await editor.runtime.tasks())[0].id)
        assert (await editor.prompt("hi"), editor.updates.said) == ("end_turn", "hi")


async def test_subagents_are_sessions_that_only_their_parent_can_use(edit, folder):
    script = [
        call("subagent", name="outer", prompt="Delegate"),
        call("subagent", name="inner", prompt="Write"),
        call("write_file", path="a", content="a"),
        *("Written.", "Delegated.", "Done."),
    ]
    async with edit(*script, offers=SUBAGENTS, tools=["all"]) as editor:
        id = await editor.start()
        request = await editor.open_request(PERMISSION)
        outer, inner = editor.updates.of("subagent_update")
        assert (outer["in"], outer["title"]) == (editor.id, "outer")
        assert (inner["in"], inner["title"]) == (outer["sessionId"], "inner")
        child = request["params"]["sessionId"]
        assert child == inner["sessionId"]
        await editor.send(method="session/cancel", params={"sessionId": child})
        for method in "prompt", "close", "delete", "load", "set_title":
            params = {"prompt": [text("Hi")], "cwd": editor.cwd, "title": "T"}
            with pytest.raises(Refusal) as caught:
                await editor.ask(f"session/{method}", sessionId=child, **params)
            assert caught.value.code == -32602
        await editor.send(id=request["id"], result=choose("allow-once")(None))
        assert await editor.stop_reason(id) == "end_turn"
        assert [each["sessionId"] for each in await editor.listed()] == [editor.id]
    updates = editor.updates
    assert updates.within(child)[0]["content"] == [text("Write")]
    assert (updates.within(child).said, updates.within(editor.id).said) == ("Written.", "Done.")
    states = [update["state"].get("stopReason") for update in updates.of("subagent_update")]
    assert (states, (folder / "a").exists()) == ([None, None, "end_turn", "end_turn"], True)


async def test_elsewhere_subagents_are_tool_calls_whose_requests_reach_the_user(edit, folder):
    script = call("subagent", name="w", prompt="Write"), call("write_file", path="a", content="a")
    async with edit(*script, "Written.", "Done.", tools=["all"]) as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        assert (await editor.prompt(), editor.updates.said) == ("end_turn", "Done.")
    assert [(each["title"], each["status"], each["in"]) for each in editor.updates.calls] == [
        ("Subagent w", "completed", editor.id),
        ("[w] Write a", "completed", editor.id),
    ]
    assert (folder / "a").exists()


@pytest.mark.parametrize("mode", ["live", "committed"])
async def test_an_agent_function_can_end_in_every_way(edit, mode):
    async with edit(agent=puppet, acp={"text": mode}, offers=FORMS) as editor:
        editor.handlers[ELICITATION] = lambda _: {"action": "accept", "content": {"answer": "3"}}
        assert "mode" not in editor.options
        for prompt, reason, messages in [
            ("chunks 3", "end_turn", ["0 1 2 "]),
            ("/compact", "end_turn", ["/compact"]),
            ("respond Hi", "end_turn", ["Hi"]),
            ("say-and-ask Next?", "end_turn", ["one two ", "3"]),
            ("auth Your token?", "end_turn", ["Your token?"]),
            ("reject No", "refusal", ["\n\n> No\n\n"]),
            ("status Busy", "end_turn", ["done"]),
        ]:
            assert (await editor.prompt(prompt), editor.updates.messages()) == (reason, messages)
        assert editor.updates.messages(THOUGHTS) == ["Busy"]
        assert len(editor.asked(ELICITATION)) == 1
        with pytest.raises(Refusal, match="ValueError: oh"):
            await editor.prompt("raise oh")
        assert (await editor.listed())[0]["title"] == "chunks 3"


@pytest.mark.parametrize("mode", ["live", "committed"])
async def test_an_agent_functions_output_is_all_shown(edit, mode):
    async def agent(turn):
        await turn.say("Wrong")
        await turn.restate("Right")
        for piece in "ab":
            await turn.artifact("log", piece, append=True, last=piece == "b")
        await turn.artifact("dot", FilePart(b"png", media_type="image/png"))
        await turn.artifact("file", FilePart(b"\0", media_type="x/y", name="a.bin"))
        await turn.artifact("link", FilePart(url="https://example.org/a"))
        await turn.artifact("facts", DataPart({"n": 1}))
        await turn.configure(title="Mine", model="test/other")
        await turn.say(str(await turn.approve(Proposal(tool="pay", title="Pay", arguments={}))))
        await turn.complete("Finished.")

    async with edit(agent=agent, acp={"text": mode}) as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        assert await editor.prompt() == "end_turn"
    updates = editor.updates
    assert [message for message in updates.messages() if message] == [
        *["Wrong" + BROKEN] * (mode == "live"),
        *("Right", "ab", '\n```json\n{\n  "n": 1\n}\n```\n', "allow", "Finished."),
    ]
    kinds = {chunk["content"]["type"] for chunk in updates.of("agent_message_chunk")}
    assert kinds == {"text", "image", "resource", "resource_link"}
    assert [(each["title"], each["status"]) for each in updates.calls] == [("Pay", "completed")]
    assert updates.of("session_info_update")[0]["title"] == "Mine"
    assert updates.of("config_option_update")[0]["configOptions"][0]["currentValue"] == "test/other"


async def test_slash_commands_compact_show_the_board_and_load_skills(edit, folder):
    (folder / ".agents/skills/review").mkdir(parents=True)
    skill = "---\nname: review\ndescription: Review code\n---\nBe strict."
    (folder / ".agents/skills/review/SKILL.md").write_text(skill)
    async with edit("Reviewed. " * 500, "Plain.", "A summary.") as editor:
        (update,) = await editor.until(lambda: editor.updates.of("available_commands_update"))
        assert update["availableCommands"][-1]["name"] == "review"
        await editor.prompt("/review a.py")
        assert any("Be strict." in message.text for message in editor.model.prompts[0].messages)
        await editor.prompt("/etc is a folder")
        assert editor.updates.said == "Plain."
        await editor.prompt("/compact")
        assert "Compacted the conversation" in editor.updates.said
        await editor.runtime.board(str(folder), author="me").publish("plans", "today", 1)
        await editor.prompt("/board")
        assert "'plans': 1 keys" in editor.updates.said
        await editor.prompt("/board plans")
        assert "'today'" in editor.updates.said
