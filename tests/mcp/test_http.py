import logging
import signal
import ssl
from contextlib import suppress
from functools import partial

import pytest
import trio
import trustme

from support.mcp_server import HttpServer
from tercet.actors.agent.tool import ToolError
from tercet.transports.mcp import McpSettings


async def answer_with(nursery, response):
    """A loopback server with one answer. Gives its URL and the requests that it has had."""
    requests = []

    async def handle(stream):
        try:
            requests.append(await stream.receive_some())
            await stream.send_all(response)
            await stream.send_eof()
            async for _ in stream:
                pass
        except trio.BrokenResourceError:
            pass

    serve = partial(trio.serve_tcp, handle, 0, host="127.0.0.1")
    (listener,) = await nursery.start(serve)
    return f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp", requests


async def untrusted_tls(nursery):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def handle(stream):
        with suppress(trio.BrokenResourceError):
            await stream.do_handshake()

    serve = partial(trio.serve_ssl_over_tcp, handle, 0, context, host="127.0.0.1")
    (listener,) = await nursery.start(serve)
    return f"https://127.0.0.1:{listener.transport_listener.socket.getsockname()[1]}"


@pytest.mark.parametrize("flags", [(), ("--legacy",)], ids=["modern", "legacy"])
async def test_a_server_that_goes_is_noticed_and_found_again(harness, flags):
    with HttpServer(*flags) as server:
        async with harness.open(s=McpSettings(url=server.url)) as mcp:
            await harness.call("echo", text="hello")
            server.kill()
            await harness.until_state("down")
            assert mcp.problems()[0].startswith("MCP server 's' is down: ")
            await trio.to_thread.run_sync(server.start)
            with pytest.raises(ToolError, match="outcome of the call is unknown"):
                await harness.call("die", path=str(harness.trace))
            await harness.until_state("down")
            assert harness.traced() == ["dying"]


async def test_headers_go_to_their_server_and_to_no_log_proxy_or_other_origin(
    harness, nursery, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    elsewhere, strays = await answer_with(nursery, b"HTTP/1.1 500 No\r\n\r\n")
    redirect = f"HTTP/1.1 307 Go\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n"
    moved, _ = await answer_with(
        nursery, redirect.replace("Go", "Go\r\nConnection: close").encode()
    )
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, elsewhere)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with HttpServer("--json", "--token", "hunter2") as server:
        async with harness.open(
            s=McpSettings(url=server.url, headers={"Authorization": "Bearer hunter2"}),
            wrong=McpSettings(url=server.url, headers={"Authorization": "Bearer hunter3"}),
            moved=McpSettings(url=moved, headers={"X-Key": "hunter4"}),
        ) as mcp:
            assert await harness.call("echo", text="in") == "in"
            redirected, refused = mcp.problems()
    assert f"Redirect to {elsewhere} not followed" in redirected
    assert refused == "MCP server 'wrong' is down: it answered HTTP 401; check its headers"
    assert strays == []
    assert "hunter" not in f"{[vars(record) for record in caplog.records]} {mcp.status()}"


async def test_what_is_not_an_mcp_server_is_reported(harness, nursery):
    head = b"HTTP/1.1 %d X\r\nConnection: close\r\nContent-Type: %s\r\n\r\n"
    answers = {
        "gateway": head % (502, b"text/html"),
        "huge": head % (200, b"application/json") + b" " * (33 << 20),
        "page": head % (200, b"text/html") + b"<p>Welcome",
    }
    servers = {
        name: McpSettings(url=(await answer_with(nursery, answer))[0])
        for name, answer in answers.items()
    }
    servers["unsigned"] = McpSettings(url=await untrusted_tls(nursery))
    with trio.socket.socket() as unheard:
        await unheard.bind(("127.0.0.1", 0))
        servers["closed"] = McpSettings(url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        async with harness.open(**servers) as mcp:
            assert await mcp.tools() == []
    errors = {name: status["lastError"] for name, status in mcp.status().items()}
    assert errors.pop("closed").startswith("its connection failed: all attempts to connect")
    assert "CERTIFICATE_VERIFY_FAILED" in errors.pop("unsigned")
    assert errors == {
        "gateway": "it answered HTTP 502",
        "huge": "a message is larger than 32 MiB",
        "page": "Unexpected content type: text/html",
    }


async def test_a_frozen_server_holds_up_neither_cancels_nor_the_exit(harness, mock_clock):
    with HttpServer("--legacy") as server:
        async with harness.open(s=McpSettings(url=server.url)):
            await harness.tools()
            server.process.send_signal(signal.SIGSTOP)
            mock_clock.autojump_threshold = 0.02
            began = trio.current_time()
            for _ in range(3):
                with trio.move_on_after(1):
                    await harness.call("echo", text="anyone?")
        assert trio.current_time() - began <= 3 + 1
