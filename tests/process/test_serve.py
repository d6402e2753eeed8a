"""Starting, stopping and killing the real process."""

import json
import signal
import socket
import time

import httpx2
import pytest
import trio
import trustme

from support.a2a import outline, reply, state, status_text
from support.process import PUPPET, eventually


@pytest.fixture(params=["", "server.http2 = true\n"], ids=["h11", "hypercorn"])
def listener(request):
    return request.param


def test_the_readmes_request_works_again_with_other_text(serve):
    server = serve("--mode", "echo")
    for text in "你好", "something else":
        message = {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
        message |= {"messageId": "m-1", "contextId": "ctx-demo"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
        assert reply(httpx2.post(server.url, json=body, trust_env=False).json()["result"]) == text


async def test_after_a_kill_nothing_acknowledged_is_lost_and_nothing_stays_working(serve):
    server = serve("--agent", PUPPET)
    async with server.client() as client:
        done = await client.send("count", contextId="c")
        paused = await client.send("ask Where?", contextId="c")
        async with client.streaming("hang", contextId="c") as events:
            running, *_ = await events.take(3)
        queued = [await client.send("count", contextId="c", blocking=False) for _ in range(3)]
    server.kill()
    async with serve("--agent", PUPPET).client() as client:
        assert reply(await client.send("count", contextId="c")) == "5"
        after = [await client.call("get", id=task["id"]) for task in (done, *queued)]
        assert [reply(task) for task in after] == list("1234")
        assert reply(await client.send("Oslo", taskId=paused["id"])) == "Oslo"
        async with client.open(
            "subscribe", id=running["id"], last_event_id=events.last_id
        ) as events:
            ending = await events.rest()
    assert outline(ending) == ["task failed", "failed"] and "restarted" in status_text(ending[0])


async def test_kills_under_load_lose_no_acknowledged_task(serve):
    acknowledged = {}

    async def load(client, name):
        try:
            while True:
                text = f"{name}.{len(acknowledged)}"
                acknowledged[(await client.send(text, blocking=name % 2))["id"]] = text
        except httpx2.TransportError:
            pass

    for goal in 100, 200, 300:
        server = serve("--mode", "echo")
        async with server.client() as client, trio.open_nursery() as nursery:
            for name in range(8):
                nursery.start_soon(load, client, name)
            while len(acknowledged) < goal:
                await trio.sleep(0.001)
            server.kill()
    async with serve("--mode", "echo").client("0.3") as client:
        for task_id, text in acknowledged.items():
            async with client.open("subscribe", id=task_id) as events:
                await events.rest()
            task = await client.call("get", id=task_id)
            if (
                state(task) == "failed"
            ):  # Killed mid-turn, which only a send that did not wait sees.
                assert int(text[0]) % 2 == 0 and "restarted" in status_text(task)
            else:
                assert (state(task), reply(task)) == ("completed", text)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_a_running_turn_finish(serve, listener, number):
    server = serve("--agent", PUPPET, config=listener)
    async with server.client() as client, client.streaming("sleep 0.5") as events:
        await events.take(2)
        server.process.send_signal(number)
        assert outline(await events.rest()) == ["=slept.", "completed"]
    assert server.process.wait(30) == 0 and "Traceback" not in server.output


async def test_a_stalled_reader_does_not_hold_up_shutdown(serve, listener):
    server = serve("--agent", PUPPET, config=f"shutdown_timeout = 1\n{listener}")
    async with server.client() as client:
        body = json.dumps(client.envelope("stream", {"message": client.message("flood")}))
    with socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port)) as reader:
        head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        reader.sendall((head + body).encode())
        reader.recv(1)
        time.sleep(0.5)
        assert server.stop() == 0
    async with serve("--agent", PUPPET).client() as client:
        (task,) = (await client.call("list"))["tasks"]
    assert status_text(task) == "The server stopped during this task."


async def test_an_agent_stuck_in_a_thread_does_not_hold_up_shutdown(serve):
    server = serve("--agent", PUPPET, config="shutdown_timeout = 0")
    async with server.client() as client, client.streaming("stuck") as events:
        await events.take(3)
        assert server.stop() == 1


async def test_a_second_signal_cuts_the_drain_short(serve):
    server = serve("--agent", PUPPET, config="shutdown_timeout = 600")
    async with server.client() as client, client.streaming("hang") as events:
        await events.take(3)
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: "shutting down" in server.output)
        assert server.stop(signal.SIGINT) == 0
        assert outline(await events.rest())[-1] == "failed"


async def test_tls_serves_an_https_card(serve, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "pem"
    )
    server = serve("--mode", "echo", config='[server]\ntls_cert = "pem"\ntls_key = "pem"')
    async with server.client() as client:
        card = (await client.http.get("/.well-known/agent.json")).json()
        assert card["url"].startswith("https://") and reply(await client.send("hi")) == "hi"


def refusal(server):
    assert server.process.wait(30) != 0 and "Traceback" not in server.output
    return server.output


def test_a_second_server_on_the_same_state_says_who_holds_it(serve):
    first = serve("--mode", "echo")
    assert f"process {first.process.pid} " in refusal(serve("--mode", "echo", wait=False))


async def test_a_port_in_use_is_reported_and_queued_tasks_are_left_alone(serve):
    server = serve("--agent", PUPPET)
    async with server.client() as client, client.streaming("hang", contextId="c") as events:
        await events.take(3)
        queued = await client.send("sleep 0.2", contextId="c", blocking=False)
    server.kill()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "--port" in refusal(serve("--agent", PUPPET, "--port", port, wait=False))
    async with serve("--agent", PUPPET).client() as client:
        await client.send("behind it", contextId="c")
        assert state(await client.call("get", id=queued["id"])) == "completed"


@pytest.mark.parametrize("flag", [("--host", "0.0.0.0"), ("--public-url", "https://example.com")])
def test_an_open_door_needs_a_token(serve, flag):
    assert "TERCET_TOKEN" in refusal(serve("--mode", "echo", *flag, wait=False))


async def test_without_a_model_each_task_fails_and_says_what_to_set(serve):
    server = serve()
    async with server.client() as client:
        task = await client.send("hello")
    assert state(task) == "failed" and "artifacts" not in task
    assert "DEEPSEEK_API_KEY" in status_text(task) and "DEEPSEEK_API_KEY" in server.output


async def test_make_runs_flag_falls_back_to_echo_and_says_so(serve):
    server = serve("--echo-without-model")
    async with server.client() as client:
        assert reply(await client.send("hello")) == "hello"
    assert "--mode echo" in server.output and "DEEPSEEK_API_KEY" in server.output


async def test_a_generated_operator_token_is_in_a_private_file_and_in_no_log(serve, tmp_path):
    server = serve("--agent", PUPPET, config='server.tokens = {a = "token-a", b = "token-b"}')
    file = tmp_path / "state" / "operator-token"
    token = file.read_text().strip()
    async with server.client(token="token-a") as client:
        await client.send(f"raise {token} token-b")
        response = await client.http.get(
            "/admin/tasks", headers={"authorization": f"Bearer {token}"}
        )
    assert response.json()["total"] == 1 and file.stat().st_mode & 0o777 == 0o600
    assert "ValueError" in server.output
    assert token not in server.output and "token-b" not in server.output


async def test_the_memory_store_keeps_nothing(serve, tmp_path):
    async with serve("--mode", "echo", "--store", "memory").client() as client:
        assert reply(await client.send("hi")) == "hi"
    assert not (tmp_path / "state" / "tercet.db").exists()
