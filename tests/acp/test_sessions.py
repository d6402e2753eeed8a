"""Options, and sessions that are stored."""

import pytest

from support.acp import HANG, PERMISSION, Refusal, Stream, choose
from tercet.actors.model import AssistantMessage, ModelInfo, ModelNotConfigured
from tercet.actors.testing import MemoryStore, ScriptedModel, call

USER = "user_message_chunk"


class Catalog(dict):
    """Two providers that share a model id. The first model is the default, and is not listed."""

    def __init__(self):
        efforts = {"a/own": ("low", "high"), "a/same": ("low", "max"), "b/same": ()}
        for name, offered in efforts.items():
            self[name] = ScriptedModel(otherwise=name, info=ModelInfo(name, 9000, offered))

    def get(self, name=None):
        if name not in (None, *self):
            raise ModelNotConfigured(name)
        return self[name or "a/own"]

    def listed(self):
        return [model.info for model in self.values()][1:]


async def refuse_commits(operation):
    if operation == "commit":
        raise OSError("The disk is full.")


def current(editor):
    """Each option's value, which must be one of its choices."""
    for option in editor.options.values():
        choices = [each for entry in option["options"] for each in entry.get("options", [entry])]
        assert option["currentValue"] in [choice["value"] for choice in choices]
    return {id: option["currentValue"] for id, option in editor.options.items()}


async def test_models_are_grouped_by_provider_and_efforts_follow_the_model(edit):
    async with edit(models=(models := Catalog()), reasoning_effort="low") as editor:
        groups = editor.options["model"]["options"]
        assert {each["group"]: [o["value"] for o in each["options"]] for each in groups} == {
            "a": ["a/same", "a/own"],
            "b": ["b/same"],
        }
        assert current(editor) == {"model": "a/own", "reasoning_effort": "low", "mode": "read-only"}
        for option, value, model, effort in [
            ("reasoning_effort", "high", "a/own", "high"),
            ("model", "a/own", "a/own", "high"),
            ("model", "b/same", "b/same", None),
            ("model", "a/same", "a/same", "low"),
        ]:
            await editor.set(option, value)
            shown = current(editor)
            assert (shown["model"], shown.get("reasoning_effort")) == (model, effort)
            assert "mode" in shown
            await editor.prompt()
            assert editor.updates.said == model
            assert models[model].prompts[-1].reasoning_effort == effort


async def test_a_new_model_takes_over_at_the_next_step(edit):
    async def switch(prompt):
        await editor.set("model", "b/same")
        return call("list_files")

    (models := Catalog())["a/own"].script.append(switch)
    async with edit(models=models) as editor:
        await editor.prompt()
    assert editor.updates.said == "b/same"


async def test_the_model_comes_back_after_a_restart_and_the_mode_does_not(edit):
    async with edit(models=Catalog(), store=(store := MemoryStore())) as first:
        for choice in ("model", "a/same"), ("reasoning_effort", "max"), ("mode", "accept-edits"):
            await first.set(*choice)
    async with edit(models=Catalog(), store=store.reopen()) as editor:
        await editor.load(first.id)
    assert current(editor) == {"model": "a/same", "reasoning_effort": "max", "mode": "read-only"}


async def test_load_replays_everything_before_its_answer_and_resume_nothing(edit, folder):
    todos = [{"content": "Write", "status": "completed"}]
    calls = call("write_file", path="a", content="a"), call("todo_write", todos=todos)
    script = AssistantMessage("Writing.", "Hm.", calls), "Done.", "Again."
    async with edit(*script, call("list_files"), "Listed.", tools=["all"]) as editor:
        editor.handlers[PERMISSION] = choose("allow-once")
        await editor.prompt("One")
        live = editor.updates.calls
        await editor.prompt("Two")
        await editor.load(editor.id)
        replayed = editor.updates
        await editor.load(editor.id, "session/resume")
        assert editor.updates.messages(USER) == editor.updates.messages() == []
        await editor.prompt("Three")
    kinds = [update["sessionUpdate"] for update in replayed]
    assert [kind for kind in kinds if kind != "available_commands_update"] == [
        *(USER, "agent_thought_chunk", "agent_message_chunk", "tool_call", "tool_call", "plan"),
        *("agent_message_chunk", USER, "agent_message_chunk"),
    ]
    assert replayed.messages(USER) == ["One", "Two"]
    assert replayed.messages() == ["Writing.", "Done.", "Again."]
    for key in "toolCallId", "title", "kind", "status", "locations":
        assert [each.get(key) for each in replayed.calls] == [each.get(key) for each in live]
    assert len(editor.asked(PERMISSION)) == 1
    assert editor.model.prompts[-1].messages[0].text == "One"


@pytest.mark.parametrize("in_a_tool", [False, True])
async def test_a_turn_cut_short_by_a_kill_is_replayed_and_never_run_again(edit, folder, in_a_tool):
    line = call("write_file", path="a", content="a") if in_a_tool else Stream("So far", HANG)
    async with edit(line, store=(store := MemoryStore(durable=True)), tools=["all"]) as first:
        await first.start("One")
        await first.until(lambda: first.updates.said or first.asked(PERMISSION))
        left, store.interfere = store.reopen(), refuse_commits
    async with edit("Next.", store=left, tools=["all"]) as editor:
        await editor.load(first.id)
        assert editor.updates.messages(USER) == ["One"]
        assert await editor.prompt("Two") == "end_turn"
        await editor.load(first.id)
    told = [each.get("status") or each["content"]["text"] for each in editor.updates[:4]]
    assert told == ["One", *["failed"] * in_a_tool, "Two", "Next."]
    assert (len(editor.model.prompts), list(folder.iterdir())) == (1, [])


async def test_the_list_is_paged_filtered_by_folder_and_forgets_the_deleted(edit, tmp_path):
    async with edit() as editor:
        ids = [editor.id] + [await editor.new() for _ in range(50)]
        elsewhere = await editor.new(cwd=str(tmp_path))
        page = await editor.ask("session/list", cwd=editor.cwd)
        rest = await editor.ask("session/list", cwd=editor.cwd, cursor=page["nextCursor"])
        assert [each["sessionId"] for each in page["sessions"] + rest["sessions"]] == ids[::-1]
        assert "nextCursor" not in rest and await editor.listed(cwd="/nowhere") == []
        assert [each["sessionId"] for each in await editor.listed(cwd=str(tmp_path))] == [elsewhere]
        await editor.ask("session/delete", sessionId=elsewhere)
        assert await editor.listed(cwd=str(tmp_path)) == []


@pytest.mark.parametrize("mode", ["agent", "llm"])
@pytest.mark.parametrize("closed", [False, True])
async def test_the_users_title_is_never_replaced(edit, mode, closed):
    async with edit("Done.", mode=mode) as editor:
        if closed:
            await editor.ask("session/close", sessionId=editor.id)
        answer = await editor.ask("session/set_title", sessionId=editor.id, title=" My\n\x1bown ")
        if closed:
            await editor.load(editor.id)
        await editor.prompt("Other words")
        assert editor.updates.of("session_info_update") == []
        assert answer["title"] == (await editor.listed())[0]["title"] == "My own"


async def test_a_session_is_open_in_one_connection_at_a_time(edit, attach):
    async with edit("Mine.") as editor, attach(editor.runtime.serve_acp) as other:
        for method in "load", "resume", "delete", "set_title":
            with pytest.raises(Refusal, match="open in another connection"):
                await other.ask(f"session/{method}", sessionId=editor.id, cwd=other.cwd, title="T")
        other.id = editor.id
        await other.ask("session/close", sessionId=editor.id)
        assert await editor.prompt() == "end_turn"
        await editor.ask("session/close", sessionId=editor.id)
        await other.load(editor.id)
        assert other.updates.said == "Mine."


async def test_a_store_that_fails_is_an_error_and_the_session_outlives_it(edit):
    async with edit("Fine.", store=(store := MemoryStore())) as editor:
        usual, store.interfere = store.interfere, refuse_commits
        for request in editor.prompt, editor.new:
            with pytest.raises(Refusal, match="store"):
                await request()
        store.interfere = usual
        assert await editor.prompt() == "end_turn"
