import base64

import pytest

from tercet.actors.model import (
    AssistantMessage,
    Image,
    ModelError,
    Prompt,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from tercet.transports.models import ModelSettings

HELLO = [UserMessage("Hello")]
TOOLS = [ToolSpec("add", "Adds.", {"type": "object"})]
TOOL_TURN = [
    UserMessage("Hi"),
    AssistantMessage("From a model that does not reason."),
    UserMessage("Add"),
    AssistantMessage("", "Use the tool.", (ToolCall("a", "add", '{"x":'),)),
    ToolMessage("a", "Bad arguments."),
]
PICTURE = [UserMessage("What is it?", (Image(b"PNG", "image/png"),))]


async def test_deepseek_gets_the_reasoning_of_every_assistant_message(server, connect):
    async with connect() as model:
        await model.complete(Prompt(TOOL_TURN, "Be brief.", TOOLS))
    messages = server.requests[0]["messages"]
    assert messages[0] == {"role": "system", "content": "Be brief."}
    assert [messages[i]["reasoning_content"] for i in (2, 4)] == ["", "Use the tool."]
    assert messages[4]["content"] == ""


async def test_other_servers_get_no_vendor_fields_and_no_broken_arguments(server, connect):
    async with connect("local/org/m:7b", extra_body={"temperature": 0, "stream": False}) as model:
        await model.complete(Prompt(TOOL_TURN, reasoning_effort="high"))
    body = server.requests[0]
    assert body.keys() == {"model", "messages", "stream", "stream_options", "temperature"}
    assert body["model"] == "org/m:7b"
    call = {"id": "a", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    assert body["messages"][3] == {"role": "assistant", "content": "", "tool_calls": [call]}


@pytest.mark.parametrize(
    ("name", "effort", "fields"),
    [
        ("deepseek/any", None, {}),
        ("deepseek/any", "none", {"thinking": {"type": "disabled"}}),
        ("deepseek/any", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("deepseek/any", "medium", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("local/thinker", "low", {"reasoning_effort": "low"}),
        ("local/thinker", "none", {}),
        ("local/plain", "low", {}),
    ],
)
async def test_an_effort_is_sent_as_the_provider_wants(server, connect, name, effort, fields):
    async with connect(
        name, models={"thinker": ModelSettings(reasoning_efforts=("low",))}
    ) as model:
        await model.complete(Prompt(HELLO, reasoning_effort=effort))
    body = server.requests[0]
    assert {key: body[key] for key in ("thinking", "reasoning_effort") if key in body} == fields


async def test_openai_gets_its_own_token_cap_and_no_effort_beside_tools(server, connect):
    models = {"*": ModelSettings(reasoning_efforts=("none", "high"))}
    async with connect("openai/gpt", dialect="openai", models=models) as model:
        # The server is DeepSeek, which does not know OpenAI's field.
        with pytest.raises(ModelError, match="max_completion_tokens"):
            await model.complete(Prompt(HELLO, "", TOOLS, "high", max_tokens=9))
    body = server.requests[0]
    assert (body["reasoning_effort"], body["max_completion_tokens"]) == ("none", 9)


async def test_the_prompt_caps_the_reply_before_the_settings_do(server, connect):
    async with connect(models={"*": ModelSettings(max_tokens=100)}) as model:
        await model.complete(Prompt(HELLO))
        await model.complete(Prompt(HELLO, max_tokens=7))
    assert [body["max_tokens"] for body in server.requests] == [100, 7]


async def test_images_reach_a_model_that_takes_them(server, connect):
    async with connect("deepseek/deepseek-flash") as model:
        await model.complete(Prompt(PICTURE))
    assert server.requests[0]["messages"][0]["content"] == [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}},
    ]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (Prompt(PICTURE), "does not take images"),
        (Prompt(HELLO, reasoning_effort="hihg"), "Choose from: none, low, high, max"),
        (Prompt([UserMessage("\ud83d")]), "not valid Unicode"),
    ],
)
async def test_a_prompt_the_model_cannot_take_is_never_sent(server, connect, prompt, message):
    async with connect() as model:
        with pytest.raises(ModelError, match=message):
            await model.complete(prompt)
    assert server.connections == 0


async def test_a_base_url_keeps_its_path_query_and_login(server, connect):
    server.api_key = None
    base_url = server.base_url.replace("//", "//me:p%40ss@") + "/v1/?version=2"
    async with connect("local/m", base_url=base_url) as model:
        await model.complete(Prompt(HELLO))
    path, headers = server.heads[0]
    assert path == "/v1/chat/completions?version=2"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


async def test_a_provider_with_no_key_is_sent_none(server, connect):
    server.api_key = None
    async with connect("ollama/m") as model:
        await model.complete(Prompt(HELLO))
    assert "Authorization" not in server.heads[0][1]
