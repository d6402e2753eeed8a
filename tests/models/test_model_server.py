"""Other tests pass because the loopback server refused nothing, so it must be able to refuse."""

import httpx2
import pytest

USER = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "1"}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"surprise": 1}, "Unknown fields"),
        ({"messages": [USER, ANSWER | {"content": None}, USER]}, "must be set"),
        ({"messages": [USER, USER | {"role": "system"}, USER]}, "must come first"),
        ({"messages": [USER, ANSWER]}, "The last message"),
        ({"messages": [USER, RESULT]}, "must answer"),
        ({"messages": [USER, ANSWER | {"tool_calls": [CALL]}, USER, RESULT]}, "must be followed"),
        ({"messages": [USER, ANSWER, USER], "tools": [TOOL]}, "must be passed back"),
        ({"max_tokens": 1_048_576}, "maximum context length"),
    ],
)
def test_the_server_refuses_what_deepseek_refuses(server, fields, reason):
    response = httpx2.post(
        f"{server.base_url}/chat/completions",
        headers={"Authorization": f"Bearer {server.api_key}"},
        json={"model": "m", "stream": True, "messages": [USER], **fields},
        trust_env=False,
    )
    assert response.status_code == 400
    assert server.refusals == [response.json()["error"]["message"]]
    assert reason in server.refusals[0]
