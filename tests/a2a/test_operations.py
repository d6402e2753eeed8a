import base64

import pytest

from support.a2a import Client, RpcFailure, reply, state, status_text, unwrap

ECHO = {"mode": "echo", "options": {"agent": None}}


async def failure(call):
    with pytest.raises(RpcFailure) as caught:
        await call
    return caught.value


async def test_a_send_blocks_and_get_returns_the_same_task(client):
    task = await client.send("chunks 3", contextId="c")
    assert (state(task), reply(task), task["contextId"]) == ("completed", "0 1 2 ", "c")
    assert {"kind": "task", **await client.call("get", id=task["id"])} == task


async def test_each_generation_gets_its_own_shapes(v1):
    new = await v1.call("send", message=v1.message("hi"))
    old = await Client(v1.http, "0.3").call("get", id=new["task"]["id"])
    assert new["task"]["status"]["state"] == "TASK_STATE_COMPLETED" and "kind" not in new["task"]
    assert new["task"]["artifacts"][0]["parts"] == [{"text": "hi"}]
    assert old["artifacts"][0]["parts"] == [{"kind": "text", "text": "hi"}]
    assert (old["kind"], old["status"]["state"]) == ("task", "completed")
    assert [(m["kind"], m["role"]) for m in old["history"]] == [("message", "user")]


async def test_the_same_message_id_starts_a_new_task(client):
    first, second = await client.send("one"), await client.send("two")
    assert first["id"] != second["id"] and reply(second) == "two"


async def test_a_task_sent_without_blocking_can_be_cancelled_once(client):
    task = await client.send("hang", blocking=False)
    assert state(task) == "submitted"
    assert (await failure(client.send("more", taskId=task["id"]))).code == -32004
    assert state(await client.call("cancel", taskId=task["id"])) == "canceled"
    assert (await failure(client.call("cancel", id=task["id"]))).code == -32002


async def test_input_required_continues_on_the_same_task(client):
    task = await client.send("ask Which city?")
    assert (state(task), status_text(task)) == ("input-required", "Which city?")
    assert (await failure(client.send("Oslo", taskId=task["id"], contextId="x"))).code == -32602
    done = await client.send("Oslo", taskId=task["id"], contextId="")
    assert (done["id"], state(done), reply(done)) == (task["id"], "completed", "Oslo")
    assert (await failure(client.send("more", taskId=task["id"]))).code == -32004


async def test_history_length_keeps_the_newest(client):
    task = await client.send("Oslo", taskId=(await client.send("ask Where?"))["id"])

    async def history(length):
        found = await client.call("get", id=task["id"], historyLength=length)
        return "history" in found and [m["parts"][0]["text"] for m in found["history"]]

    assert [await history(n) for n in (0, 2)] == [False, ["Where?", "Oslo"]]
    assert len(await history(99)) == 3
    assert (await failure(history(-1))).code == -32602
    sent = await client.call(
        "send", message=client.message("x"), configuration={"historyLength": 0}
    )
    assert "history" not in unwrap(sent)


async def test_a_direct_reply_is_a_message_only_for_a_blocking_send(client):
    message = await client.send("respond hello")
    assert (message["kind"], message["parts"][0]["text"]) == ("message", "hello")
    history = await client.send("history", contextId=message["contextId"])
    assert reply(history) == "user:respond hello|agent:hello"
    assert state((await client.stream("respond hello"))[-1]) == "completed"


async def test_an_agent_sees_the_metadata_of_request_and_message(client):
    message = client.message("who", metadata={"b_b": 2})
    task = unwrap(await client.call("send", message=message, metadata={"a": 1, "b_b": 0}))
    assert reply(task) == "default {'a': 1, 'b_b': 2}"


@pytest.mark.parametrize("operation", ["get", "cancel", "subscribe"])
async def test_an_unknown_task_is_not_found(client, operation):
    error = await failure(client.call(operation, id="nope"))
    assert (error.code, error.data[0]["reason"]) == (-32001, "TASK_NOT_FOUND")


async def test_files_and_data_pass_between_the_generations(site):
    raw = base64.b64encode(b"\xfb\xff\xfe\x00").decode()
    parts = [
        {"raw": "-__-AA", "filename": "a.bin", "media_type": "x/y", "metadata": {"k_k": 1}},
        {"url": "https://example.com/a"},
        {"data": [{"snake_case": None}]},
    ]
    async with site(**ECHO) as v1:
        task = await v1.send("", parts=parts)
        v03 = Client(v1.http, "0.3")
        old = (await v03.call("get", id=task["id"]))["artifacts"][0]["parts"]
        again = await v03.send("", parts=old)
    first = {"raw": raw, "filename": "a.bin", "mediaType": "x/y", "metadata": {"k_k": 1}}
    assert task["artifacts"][0]["parts"] == [first, *parts[1:]]
    assert old[0]["file"] == {"bytes": raw, "name": "a.bin", "mimeType": "x/y"}
    assert old[2] == {"kind": "data", "data": {"value": parts[2]["data"]}}
    assert again["artifacts"][0]["parts"] == old


async def test_lists_are_filtered_and_paged(v1):
    ids = [
        (await v1.send(text, contextId=c))["id"]
        for text, c in zip(["a", "ask b", "c"], "xxy", strict=True)
    ]

    async def listed(**params):
        page = await v1.call("list", **params)
        return [task["id"] for task in page["tasks"]], page

    first, page = await listed(page_size=2)
    assert (first, page["totalSize"], page["pageSize"]) == ([ids[2], ids[1]], 3, 2)
    assert "artifacts" not in page["tasks"][0]
    rest, page = await listed(pageToken=page["nextPageToken"], includeArtifacts=True)
    assert (rest, page["nextPageToken"], reply(page["tasks"][0])) == ([ids[0]], "", "a")
    assert len((await listed(status="UNRECOGNIZED"))[0]) == 3
    assert (await listed(context_id="x"))[0] == [ids[1], ids[0]]
    assert (await listed(status="TASK_STATE_INPUT_REQUIRED"))[0] == [ids[1]]
    since = page["tasks"][0]["status"]["timestamp"]
    assert len((await listed(statusTimestampAfter=since))[0]) == 3
    assert (await listed(statusTimestampAfter="2999-01-01T00:00:00Z"))[1] == {
        "tasks": [],
        "nextPageToken": "",
        "pageSize": 50,
        "totalSize": 0,
    }


@pytest.mark.parametrize(
    "params",
    [
        {"pageSize": 101},
        {"pageSize": 0},
        {"pageToken": "é"},
        {"status": "X"},
        {"statusTimestampAfter": "x"},
    ],
)
async def test_a_bad_list_parameter_is_named(v1, params):
    error = await failure(v1.call("list", **params))
    assert error.code == -32602 and next(iter(params)) in str(error)


async def test_without_push_its_requests_are_refused_and_not_ignored(site, version):
    key = "taskPushNotificationConfig" if version == "1.0" else "pushNotificationConfig"
    async with site(version=version, a2a={"push": False}) as client:
        send = client.call("send", message=client.message("x"), configuration={key: {"url": "x:y"}})
        assert (await failure(send)).code == -32003
        for method in "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/list":
            assert (await failure(client.call(method))).code == -32003


@pytest.mark.parametrize(
    ("where", "value", "code"),
    [
        ("A2A-Version", "1.0.1", -32001),
        ("A2A-Version", "0.2", -32001),
        ("A2A-Version", "", -32001),
        ("A2A-Version", "2.0", -32009),
        ("X-A2A-Version", "9", -32009),
        ("query", "0.1", -32009),
    ],
)
async def test_only_an_unknown_version_is_refused(v1, where, value, code):
    place = {"params": {"A2A-Version": value}} if where == "query" else {"headers": {where: value}}
    response = await v1.http.post("/", json=v1.envelope("get", {"id": "x"}), **place)
    assert response.json()["error"]["code"] == code
