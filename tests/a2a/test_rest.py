"""The HTTP+JSON binding of A2A 1.0."""

import json

import pytest

from support.a2a import outline, reply, state, unwrap
from tercet.actors.errors import StoreError
from tercet.actors.testing import MemoryStore


def message(text, **fields):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}}


async def send(http, text, headers=None, **fields):
    response = await http.post("/message:send", json=message(text, **fields), headers=headers)
    return response.raise_for_status().json()["task"]


def events(text):
    return [unwrap(json.loads(line[6:])) for line in text.splitlines() if line.startswith("data: ")]


def failure(response):
    error = response.json()["error"]
    assert error["code"] == response.status_code and error["message"]
    return error["code"], error["status"], *(each["reason"] for each in error["details"])


async def test_both_bindings_work_on_the_same_tasks(v1):
    http = v1.http
    asked = await send(http, "ask Where?")
    path = f"/tasks/{asked['id']}"
    assert (await http.get(path)).json() == await v1.call("get", id=asked["id"]) == asked
    done = await send(http, "Here", task_id=asked["id"])
    assert (state(done), reply(done), len(done["history"])) == ("completed", "Here", 3)
    assert len((await http.get(f"{path}?historyLength=1")).json()["history"]) == 1
    assert "history" not in (await http.get(f"{path}?history_length=0")).json()
    hanging = await v1.send("hang", blocking=False)
    assert state((await http.post(f"/tasks/{hanging['id']}:cancel")).json()) == "canceled"
    direct = await http.post("/message:send", json=message("respond hi"))
    assert direct.json()["message"]["parts"] == [{"text": "hi"}]


async def test_a_listing_takes_its_filters_from_the_query(v1):
    first, second = [await send(v1.http, text, contextId="7") for text in "ab"]
    await send(v1.http, "reject no")

    async def listed(**query):
        return (await v1.http.get("/tasks", params=query)).json()

    page = await listed(contextId="7", pageSize=1, includeArtifacts="True")
    assert ([reply(task) for task in page["tasks"]], page["totalSize"]) == (["b"], 2)
    page = await listed(contextId="7", pageToken=page["nextPageToken"])
    assert ([task["id"] for task in page["tasks"]], page["nextPageToken"]) == ([first["id"]], "")
    assert (await listed(status="TASK_STATE_REJECTED"))["totalSize"] == 1
    assert (await listed(statusTimestampAfter=second["status"]["timestamp"]))["totalSize"] >= 2
    assert (await listed(statusTimestampAfter="2999-01-01T00:00:00Z"))["tasks"] == []


async def test_a_stream_carries_bare_items(v1):
    response = await v1.http.post("/message:stream", json=message("chunks 2"))
    assert response.headers["content-type"] == "text/event-stream"
    assert response.headers["x-accel-buffering"] == "no"
    assert outline(events(response.text))[2:] == ["=0 ", "+1 ", "=0 1 .", "completed"]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_subscription_follows_a_task_to_its_end(v1, method):
    task = await v1.send("ask Where?")
    async with v1.http.stream(method, f"/tasks/{task['id']}:subscribe") as response:
        await v1.send("Here", taskId=task["id"])
        seen = outline(events((await response.aread()).decode()))
    assert (seen[0], seen[-2:]) == ("task input-required", ["=Here.", "completed"])


async def test_errors_have_their_status_and_reason(site):
    async with site({"max_body_bytes": 1000}) as client:
        http = client.http
        ended = f"/tasks/{(await send(http, 'hi'))['id']}"
        missing, invalid = (404, "NOT_FOUND", "TASK_NOT_FOUND"), (400, "INVALID_ARGUMENT")
        unmet = 400, "FAILED_PRECONDITION"
        for path in "/tasks/no", "/tasks/*", "/tasks/%ff%00", "/tasks/no:subscribe":
            assert failure(await http.get(path)) == missing
        assert failure(await http.post(f"{ended}:cancel")) == (*unmet, "TASK_NOT_CANCELABLE")
        for path in f"{ended}:subscribe", "/extendedAgentCard":
            assert failure(await http.get(path)) == (*unmet, "UNSUPPORTED_OPERATION")
        old = await http.get(ended, headers={"A2A-Version": "0.3"})
        assert failure(old) == (*unmet, "VERSION_NOT_SUPPORTED")
        for query in "pageSize=x", "pageSize=101", "pageSize=true", "status=x", "pageToken=x":
            assert failure(await http.get(f"/tasks?{query}")) == invalid
        assert failure(await http.get("/tasks?pageSize=" + "[" * 9000)) == invalid
        for body in b"", b"{", b"[]", b"null", b"\xff", b'{"message": {}}':
            assert failure(await http.post("/message:send", content=body)) == invalid
        plain = await http.post("/message:send", content="{}", headers={"content-type": "text/x"})
        assert failure(plain) == (415, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED")
        assert (await http.put(ended)).status_code == 405
        assert failure(await http.post("/message:send", json=message("x" * 1000)))[0] == 413


async def test_a_failing_store_is_503(site):
    store = MemoryStore()

    async def full(operation):
        if operation == "commit":
            raise StoreError("The disk is full.")

    async with site(options={"store": store}) as client:
        store.interfere = full
        response = await client.http.post("/message:send", json=message("hi"))
        assert (failure(response), response.headers["retry-after"]) == ((503, "UNAVAILABLE"), "1")


async def test_every_route_needs_a_token_and_keeps_callers_apart(site):
    ada, bob = ({"Authorization": f"Bearer token-{name}"} for name in ("ada", "bob"))
    async with site({"tokens": {"ada": "token-ada", "bob": "token-bob"}}) as client:
        http = client.http
        task = f"/tasks/{(await send(http, 'ask Where?', ada))['id']}"
        configs = f"{task}/pushNotificationConfigs"
        own = [("GET", task), ("POST", f"{task}:cancel"), ("GET", f"{task}:subscribe")]
        own += [("GET", configs), ("GET", f"{configs}/a"), ("DELETE", f"{configs}/a")]
        for route in *own, ("GET", "/tasks"), ("POST", "/message:stream"), ("POST", configs):
            response = await http.request(*route)
            assert failure(response) == (401, "UNAUTHENTICATED")
            assert response.headers["www-authenticate"].startswith("Bearer")
        for route in own:
            assert (await http.request(*route, headers=bob)).status_code == 404
        assert (await http.get("/tasks", headers=bob)).json()["tasks"] == []
        assert (await http.get("/extendedAgentCard", headers=bob)).json()["name"] == "Tercet"


async def test_push_configs_are_resources_of_their_task(site):
    async with site(allow=["127.0.0.1"]) as client:
        http = client.http
        task = await send(http, "Ended, so nothing is ever posted.")
        path = f"/tasks/{task['id']}/pushNotificationConfigs"
        made = (await http.post(path, json={"url": client.url, "taskId": "other"})).json()
        assert made == {"id": made["id"], "url": client.url, "taskId": task["id"]}
        assert (await http.get(f"{path}/{made['id']}")).json() == made
        assert (await http.get(path)).json() == {"configs": [made], "nextPageToken": ""}
        for _ in range(2):
            assert (await http.delete(f"{path}/{made['id']}")).json() == {}
        assert (await http.get(f"{path}/{made['id']}")).status_code == 404


async def test_the_answer_has_the_media_type_that_the_client_uses(v1):
    for media_type in "application/json", "application/a2a+json":
        for name in "accept", "content-type":
            response = await v1.http.get("/tasks", headers={name: media_type})
            assert response.headers["content-type"] == media_type
