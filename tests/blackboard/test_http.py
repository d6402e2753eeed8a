import json
import shutil

import pytest
import trio

from tercet.actors import StoreError
from tercet.actors.storage.memory import MemoryStore

KEY = {"topic": "t", "key": "k"}
ROUTES = [("POST", f"/board/{verb}") for verb in ("publish", "read", "await", "broadcast")]
ROUTES.append(("GET", "/board/watch?topic=t"))


async def post(client, verb, token=None, **parameters):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    response = await client.http.post(f"/board/{verb}", json=parameters, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


async def next_event(lines):
    event = {}
    while line := await anext(lines):
        name, _, value = line.partition(": ")
        event[name] = json.loads(value) if name == "data" else value
    return event


async def test_the_four_routes_take_and_give_what_the_tools_do(site):
    async with site() as client:
        published = await post(client, "publish", **KEY, payload_json='{"a": 1}', author="ann")
        assert published.items() >= {"status": "published", **KEY, "author": "ann"}.items()
        assert (await post(client, "read", **KEY))["payload"] == {"a": 1}
        assert (await post(client, "await", **KEY))["status"] == "resolved"
        conflict = await post(client, "publish", **KEY, payload=2, if_version=0)
        assert (conflict["status"], conflict["version"]) == ("conflict", published["version"])
        assert (await post(client, "broadcast", sender="s", message="m"))["topic"] == "general"
        assert (await client.http.post("/board/read")).json()["total"] == 2


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_plain_curl_works(site):
    async with site() as client:
        body = json.dumps({**KEY, "payload": "a=b&c+d"})
        url = f"{client.url}/board/publish?workspace=w"
        await trio.run_process(["curl", "--noproxy", "*", "-fsd", body, url], capture_stdout=True)
        assert (await client.runtime.board("w").read("t", "k")).payload == "a=b&c+d"


async def test_errors_are_json_with_a_fitting_status(site):
    broken = False

    async def interfere(operation):
        await trio.lowlevel.checkpoint()
        if broken:
            raise StoreError("The disk is gone.")

    options = {"store": MemoryStore(interfere, durable=True)}
    async with site({"max_body_bytes": 9000}, board={"max_keys": 1}, options=options) as client:

        async def refusal(body):
            response = await client.http.post("/board/publish", content=body)
            assert response.json()["error"]["code"] == response.status_code
            return f"{response.status_code} {response.json()['error']['message']}"

        await post(client, "publish", **KEY, payload=1)
        for body, start in [
            (b"{", "400 The request is not valid JSON"),
            (b"[]", "400 The request must be a JSON object"),
            (b'{"topic":"t","key":"k","payload":%b}' % (b"[" * 99 + b"]" * 99), "400 `payload`"),
            (b'{"topic": [], "key": "k"}', "400 `topic` must be a string"),
            (b'{"topic": "t", "colour": 1}', "400 Object contains unknown field `colour`"),
            (b'{"workspace": 1}', "400 `workspace` must be a string"),
            (b" " * 9001, "413 "),
            (b'{"topic": "t", "key": "second", "payload": 1}', "507 "),
        ]:
            assert (await refusal(body)).startswith(start)
        for query in "", "topic=t&after_version=-1", f"topic=t&after_version={2**60}":
            assert (await client.http.get(f"/board/watch?{query}")).status_code == 400
        broken = True
        assert (await refusal(b'{"topic": "t", "key": "k", "payload": 2}')).startswith("503 ")
        broken = False


async def test_every_route_checks_host_origin_and_token(site):
    async with site({"token": "right"}) as client:
        right = {"Authorization": "Bearer right"}
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            (right | {"Host": "elsewhere.example"}, 403),
            (right | {"Origin": "https://elsewhere.example"}, 403),
        ]:
            for method, path in ROUTES:
                response = await client.http.request(method, path, headers=headers)
                assert response.status_code == status, (path, headers)


async def test_callers_and_workspaces_are_apart(site):
    async with site({"tokens": {"ann": "a", "bob": "b"}}) as client:
        assert (await post(client, "publish", "a", **KEY, payload=1))["author"] == "ann"
        assert (await post(client, "read", "a", **KEY, workspace="default"))["found"]
        assert not (await post(client, "read", "a", **KEY, workspace="other"))["found"]
        assert not (await post(client, "read", "b", **KEY, author="ann"))["found"]


async def test_those_who_disconnect_are_forgotten(site, waiting, caplog):
    async with site() as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: post(client, "await", **KEY))
            nursery.start_soon(client.http.get, "/board/watch?topic=t&after_version=0")
            await waiting(2)
            nursery.cancel_scope.cancel()
        await waiting(0)
    assert not caplog.records


async def test_a_stream_resumes_from_its_last_event_id(site):
    async with site({"keepalive_interval": 0.05}) as client:
        board = client.runtime.board()
        await board.publish("t", "old", 0)
        async with client.http.stream("GET", "/board/watch?topic=t") as response:
            lines = response.aiter_lines()
            assert await next_event(lines) == {"id": "1"}
            assert await next_event(lines) == {"": "keep-alive"}
        await board.publish("t", "k", "line\nbreak")
        await board.delete("t", "k")
        for query, headers in ("1", {}), ("0", {"Last-Event-ID": "1"}):
            path = f"/board/watch?topic=t&after_version={query}"
            async with client.http.stream("GET", path, headers=headers) as response:
                lines = response.aiter_lines()
                _, published, deleted = [await next_event(lines) for _ in range(3)]
            assert (published["id"], published["data"]["entry"]["payload"]) == ("2", "line\nbreak")
            assert (deleted["id"], deleted["data"]["type"]) == ("3", "deleted")


async def test_shutdown_ends_streams_and_waits_cleanly(site, waiting):
    async def watch():
        response = await client.http.get("/board/watch?topic=t&after_version=0")
        assert "shutting down" in response.text

    async def wait():
        assert (await post(client, "await", **KEY))["reason"] == "disposed"

    async with site() as client, trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        nursery.start_soon(wait)
        await waiting(2)
        await client.runtime.drain(0)
