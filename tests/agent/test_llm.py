from contextlib import asynccontextmanager

import pytest

from support.model_server import Failure, ModelServer, Reply
from tercet.actors import DataPart, FilePart, UnsupportedContent
from tercet.runtime import Settings, open_runtime

PNG = FilePart(b"\x89PNG", media_type="image/png")


@pytest.fixture
def server():
    with ModelServer(context_window=200) as server:
        yield server


@asynccontextmanager
async def chat(server, **settings):
    provider = {"base_url": server.base_url, "api_key": server.api_key, "retry_delay": 0.001}
    async with open_runtime(
        Settings(mode="llm", providers={"deepseek": provider}, **settings)
    ) as runtime:
        yield lambda *content: runtime.send(*content, context_id="c")


def last_prompt(server):
    return [(message["role"], message["content"]) for message in server.requests[-1]["messages"]]


async def test_the_model_gets_the_system_prompt_and_the_latest_whole_turns(server):
    server.respond = lambda body: "ok"
    async with chat(server, system_prompt="Be brief.", max_history=3) as send:
        for text in "abc":
            await send(text)
    assert last_prompt(server) == [
        ("system", "Be brief."),
        ("user", "b"),
        ("assistant", "ok"),
        ("user", "c"),
    ]


async def test_text_files_and_data_reach_the_model(server):
    async with chat(server) as send:
        await send(FilePart("\ufeffé".encode(), name='a".txt'), DataPart({"n": 1}))
        with pytest.raises(UnsupportedContent, match="not UTF-8"):
            await send(FilePart(b"\xff", name="b.txt"))
    assert last_prompt(server) == [("user", '<file name="a&quot;.txt">\né\n</file>\n{"n":1}')]


async def test_images_go_only_to_models_that_see(server):
    async with chat(server) as send:
        with pytest.raises(UnsupportedContent, match="image/png"):
            await send(PNG)
    async with chat(server, model="deepseek/deepseek-flash") as send:
        assert (await send("What?", PNG)).state == "completed"
    assert "data:image/png;base64," in str(last_prompt(server))


async def test_a_conversation_that_outgrows_the_context_goes_on_with_its_end(server):
    server.respond = lambda body: "ok"
    async with chat(server) as send:
        assert {(await send(letter * 200)).state for letter in "abcdefgh"} == {"completed"}
        assert (await send("x" * 2000)).state == "failed"
        assert (await send("still here?")).state == "completed"
    assert ("user", "h" * 200) in last_prompt(server)


async def test_a_reply_cut_off_by_the_token_limit_is_not_passed_off_as_whole(server):
    server.script(Reply("Half", finish_reason="length"))
    async with chat(server) as send:
        task = await send("Go")
    assert (task.state, task.text) == (
        "failed",
        "Half",
    ) and "incomplete" in task.status.message.text


async def test_a_providers_refusal_fails_the_task_readably_and_not_the_next(server):
    server.script(Failure(402, "Insufficient Balance"))
    async with chat(server) as send:
        assert "Insufficient Balance" in (await send("a")).status.message.text
        assert (await send("b")).text == "You said: b"
    assert server.refusals == []
