import json

import hypothesis.strategies as st
import pytest
import trio
from hypothesis import given, settings

from support.a2a import RpcFailure, open_site, reply
from tercet.actors import StoreError
from tercet.actors.storage.memory import MemoryStore

JSON = {"content-type": "application/json"}
MIB = 1024 * 1024


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize(
    ("body", "code", "id", "words"),
    [
        (b"", -32700, None, "not valid JSON"),
        (b'{"jsonrpc":', -32700, None, "not valid JSON"),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700, None, "UTF-8"),
        (b'{"jsonrpc":"2.0","id":1,"method":"\\udc00"}', -32700, None, "surrogate"),
        (b"[" * 100_000, -32600, None, "nested too deeply"),
        (b"[]", -32600, None, "Batches"),
        (b"5", -32600, None, "Expected `object`"),
        (b'{"jsonrpc":"1.0","id":1,"method":"GetTask"}', -32600, 1, "`jsonrpc`"),
        (b'{"jsonrpc":"2.0","id":"a"}', -32600, "a", "`method`"),
        (b'{"jsonrpc":"2.0","id":{},"method":"GetTask"}', -32600, None, "request.id"),
        (b'{"jsonrpc":"2.0","id":1,"method":"Nope"}', -32601, 1, "'Nope'"),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask"}', -32602, 1, "`id`"),
        (b'{"jsonrpc":"2.0","id":1,"method":"GetTask","params":[1]}', -32602, 1, "`array`"),
        (b'{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{}}', -32602, 1, "`message`"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_broken_envelope_gets_the_protocols_error(v1, body, code, id, words):
    answer = (await v1.http.post("/", content=body, headers=JSON)).json()
    assert (answer["error"]["code"], answer["id"]) == (code, id)
    assert words in answer["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"parts": []}, "params.message.parts"),
        ({"parts": [{"text": 5}]}, "params.message.parts[0].text"),
        ({"parts": [{"text": "a"}, {}]}, "params.message.parts[1]"),
        ({"parts": [{"text": "a", "data": {}}]}, "exactly one"),
        ({"parts": [{"raw": "*", "file": {"bytes": "*"}}]}, "not base64"),
        ({"parts": [{"data": nested(65)}]}, "64 levels"),
        ({"metadata": nested(65)}, "64 levels"),
        ({"role": "boss" * 1000}, "params.message.role"),
        ({"messageId": ""}, "params.message.messageId"),
        ({"contextId": 5}, "params.message.contextId"),
        ({"contextId": "x" * 1025}, "1024"),
        ({"contextId": "a\0b"}, "printable"),
    ],
)
async def test_a_bad_message_names_its_field_and_makes_no_task(client, fields, words):
    with pytest.raises(RpcFailure) as caught:
        await client.send("hi", **fields)
    assert caught.value.code == -32602 and words in str(caught.value)
    assert len(str(caught.value)) < 500 and await client.runtime.tasks() == []


async def test_input_at_the_limits_is_taken(v1):
    task = await v1.send("x", contextId="c" * 1024, metadata=nested(64))
    assert (await v1.call("get", id=task["id"]))["history"][0]["metadata"] == nested(64)
    body = json.dumps(v1.envelope("send", {"message": v1.message("hi")})).ljust(16 * MIB)
    assert "result" in (await v1.http.post("/", content=body, headers=JSON)).json()


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_body_over_the_limit_is_refused_by_name(v1, chunked):
    async def chunks():
        for _ in range(17):
            yield b" " * MIB

    body = chunks() if chunked else b" " * (16 * MIB + 1)
    response = await v1.http.post("/", content=body, headers=JSON)
    assert response.status_code == 413 and "16 MiB" in response.json()["error"]["message"]
    assert reply(await v1.send("fine")) == "fine"


async def test_a_body_that_is_not_declared_json_is_refused(v1):
    response = await v1.http.post("/", content=b"{}", headers={"content-type": "text/plain"})
    assert response.json()["error"]["code"] == -32005


async def test_a_part_that_the_model_cannot_take_is_refused(site):
    async with site(options={"agent": None}) as client:
        with pytest.raises(RpcFailure, match=r"parts\[0\] is 'audio/wav'") as caught:
            await client.send("", parts=[{"raw": "AA==", "mediaType": "audio/wav"}])
    assert caught.value.code == -32005


async def test_a_broken_store_is_a_503_and_fails_readiness(site):
    async def interfere(operation):
        if operation == "commit":
            raise StoreError("The disk is full.")

    async with site(options={"store": MemoryStore(interfere)}) as client:
        with pytest.raises(RpcFailure, match="disk is full") as caught:
            await client.send("hi")
        assert (caught.value.code, caught.value.status) == (-32603, 503)
        assert (await client.http.get("/readyz")).status_code == 503
        assert (await client.http.get("/healthz")).status_code == 200


NAMES = st.sampled_from(
    [
        "message",
        "parts",
        "text",
        "raw",
        "url",
        "data",
        "file",
        "bytes",
        "kind",
        "role",
        "messageId",
        "task_id",
        "contextId",
        "id",
        "status",
        "configuration",
        "historyLength",
        "metadata",
        "pageToken",
        "pageSize",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just("ROLE_USER"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=15)
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=2), min_size=5, max_size=5))
def test_no_parameters_cause_an_internal_error(damages):
    async def try_each():
        async with open_site() as client:
            for client.version in "1.0", "0.3":
                for damage in damages:
                    for operation, params in [
                        ("send", {"message": client.message("x") | damage}),
                        ("send", {"message": client.message("x", parts=[damage])}),
                        *[(operation, damage) for operation in ("send", "get", "list")],
                    ]:
                        response = await client.http.post(
                            "/", json=client.envelope(operation, params)
                        )
                        assert response.status_code == 200

    trio.run(try_each)
