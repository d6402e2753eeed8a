import json
import socket
import ssl
import traceback
from email.utils import formatdate
from itertools import chain, repeat

import httpx2
import pytest
import trio
import trustme

from support.model_server import Call, Failure, ModelServer, Raw, Reply, wait_for
from tercet.actors.model import (
    AssistantMessage,
    Completion,
    ContextOverflow,
    ModelError,
    Prompt,
    ReasoningDelta,
    Retrying,
    TextDelta,
    ToolCall,
    Usage,
    UserMessage,
)

HELLO = Prompt([UserMessage("Hello")])
DONE = b"data: [DONE]\n\n"


def event(**chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


def delta(**fields):
    return event(choices=[{"delta": fields}])


async def failure_of(opening):
    async with opening as model:
        with pytest.raises(ModelError) as caught:
            await model.complete(HELLO)
    return caught.value


async def test_a_reply_is_streamed_and_returned_whole(server, connect, heard):
    calls = [Call("add", {"a": 1}, id="x"), Call("broken", '{"b":', id="y")]
    usage = {
        "prompt_tokens": 10,
        "prompt_cache_hit_tokens": 4,
        "completion_tokens": 6,
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    server.script(Reply(["你", "好\u2028"], reasoning=["H", "m"], tool_calls=calls, usage=usage))
    async with connect() as model:
        completion = await model.complete(HELLO, heard)
    expected = (ToolCall("x", "add", '{"a": 1}'), ToolCall("y", "broken", '{"b":'))
    assert completion == Completion(
        AssistantMessage("你好\u2028", "Hm", expected), "tool_calls", Usage(10, 6, 4, 2)
    )
    assert (heard.joined(ReasoningDelta), heard.joined(TextDelta)) == ("Hm", "你好\u2028")


async def test_text_arrives_at_once_and_merges_behind_a_slow_listener(server, connect):
    server.script(reply := Reply(["a", *"b" * 200], hold_after=1))
    texts = []

    async def listener(event):
        texts.append(event.text)
        reply.release()
        await trio.sleep(0.1)

    async with connect() as model:
        await model.complete(HELLO, listener)
    assert (texts[0], "".join(texts[1:])) == ("a", "b" * 200)
    assert len(texts) < 50


async def test_the_habits_of_other_servers_are_understood(server, connect):
    whole = [{"id": i, "function": {"name": "f", "arguments": {"n": i}}} for i in "ab"]
    usage = {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 3}}
    chunks = [
        b": PROCESSING\r\n\r\n",
        event(choices=[], error=None),
        delta(reasoning="Hm", content=None, tool_calls=None),
        delta(tool_calls=whole),
        delta(tool_calls=[{"index": 1, "function": {"name": "no_id"}}]),
        event(choices=[{"finish_reason": "stop"}]),
        event(choices=[], usage=usage),
        DONE,
    ]
    server.script(Raw(chunks))
    async with connect() as model:
        completion = await model.complete(HELLO)
    *calls, unnamed = completion.message.tool_calls
    assert calls == [ToolCall("a", "f", '{"n":"a"}'), ToolCall("b", "f", '{"n":"b"}')]
    assert unnamed.id
    assert completion.message.reasoning == "Hm"
    assert (completion.finish_reason, completion.usage) == ("tool_calls", Usage(5, 0, 3))


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_a_reply_cut_to_nothing_says_so_and_is_not_retried(server, connect, reason):
    server.script(Reply(reasoning="Hm", finish_reason=reason))
    async with connect() as model:
        assert (await model.complete(HELLO)).finish_reason == reason


@pytest.mark.parametrize(
    "fault",
    [
        Failure(429),
        Failure(503, headers={"Retry-After": "soon"}),
        Raw([b"<html>Bad gateway"], 502, {}),
        Reply(["void", "x"], reset_after=1),
        Reply(["void", "x"], end_after=1),
        Reply("void", finish_reason="insufficient_system_resource"),
        Reply("void", finish_reason="aborted"),
        Reply(reasoning="Only thoughts."),
        Raw([delta(content="void"), event(error={"message": "Upstream died"}), DONE]),
    ],
)
async def test_a_passing_fault_is_retried_and_leaves_nothing_behind(server, connect, heard, fault):
    server.script(fault, "Fine.")
    async with connect() as model:
        completion = await model.complete(HELLO, heard)
    assert completion.message == AssistantMessage("Fine.")
    assert heard[-2:] == [*heard.of(Retrying), TextDelta("Fine.")]


async def test_waits_double_up_to_their_cap_and_then_the_call_fails(server, connect, heard):
    server.respond = lambda body: Failure(500, "Boom")
    async with connect(max_retry_delay=0.01) as model:
        with pytest.raises(ModelError, match=r'HTTP 500\): "Boom". Tried 6 times'):
            await model.complete(HELLO, heard)
    expected = [0.001, 0.002, 0.004, 0.008, 0.01]
    assert [event.delay for event in heard] == pytest.approx(expected, rel=0.11)


@pytest.mark.parametrize(("header", "delay"), [("0.02", 0.02), (formatdate(0, usegmt=True), 0)])
async def test_retry_after_replaces_the_wait(server, connect, heard, header, delay):
    server.script(Failure(429, headers={"Retry-After": header}))
    async with connect() as model:
        await model.complete(HELLO, heard)
    assert heard[0].delay == delay


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Failure(400, "Bad field"), 'refused the request.*"Bad field"'),
        (Failure(401), "refused the API key.*Check DEEPSEEK_API_KEY"),
        (Failure(402), "no balance"),
        (Failure(404), "ends in /v1"),
        (Failure(429, headers={"Retry-After": "60"}), "a wait of 60 s"),
        (Raw([b'{"error": {"code": "insufficient_quota"}}'], 429, {}), "no balance"),
        (Raw([event(error={"code": 402, "message": "No credit"})]), "no balance"),
        (Raw([b"<html>Welcome"], 200, {}), "did not answer with an event stream"),
        (Raw([b"data: \xff{\n\n"]), "malformed chunk"),
        (Raw([delta(content=5)]), r"malformed chunk.*delta\.content"),
        (Raw([b'data: {"error":' + b"[" * 100_000 + b"\n\n"]), "malformed chunk"),
        (Raw(chain([b"data: "], repeat(b"x" * 65536))), "an event of over 16,777,216 bytes"),
        (Raw(repeat(delta(content="x" * 65536))), "a reply of over 16 MiB"),
        (Raw(repeat(b"\x1b[2J\n" * 9999), 400, {}), "refused the request"),
    ],
)
async def test_a_lasting_fault_fails_at_once_in_a_readable_line(server, connect, fault, message):
    server.script(fault)
    async with connect() as model:
        with pytest.raises(ModelError, match=message) as caught:
            await model.complete(HELLO)
    assert len(server.requests) == 1
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 700


async def test_a_prompt_that_does_not_fit_is_an_overflow(server, connect):
    server.script(Raw([b'{"error": {"type": "exceed_context_size_error"}}'], 400, {}))
    assert isinstance(await failure_of(connect()), ContextOverflow)
    server.context_window = 1
    assert isinstance(await failure_of(connect()), ContextOverflow)


@pytest.mark.parametrize("padding", [0, 390])
async def test_secrets_that_the_server_echoes_are_shown_nowhere(server, connect, caplog, padding):
    caplog.set_level("INFO")
    server.respond = lambda body: Failure(500, f"{'.' * padding}{server.api_key} hunter2 sesame")
    base_url = server.base_url.replace("//", "//me:hunter2@") + "?token=sesame"
    error = await failure_of(connect(base_url=base_url, retries=1))
    shown = "".join(traceback.format_exception_only(error))
    shown += str([vars(record) for record in caplog.records])
    assert "***" in shown
    assert not any(secret in shown for secret in (server.api_key[:6], "hunter2", "sesame"))
    assert error.__context__ is None


async def test_a_redirect_is_not_followed(server, connect):
    with ModelServer() as elsewhere:
        server.script(Failure(307, headers={"Location": f"{elsewhere.base_url}/chat/completions"}))
        assert "redirect" in str(await failure_of(connect()))
        assert elsewhere.connections == 0


async def test_a_proxy_does_not_swallow_loopback(connect, monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.base_url)
        monkeypatch.setenv("no_proxy", "")
        async with connect() as model:
            assert (await model.complete(HELLO)).message.text == "You said: Hello"
        assert proxy.connections == 0


async def test_an_address_where_nothing_listens_is_named(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"{url} has nothing listening" in str(await failure_of(connect(base_url=url)))


async def test_https_needs_a_trusted_certificate(connect, monkeypatch):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ModelServer(tls=tls) as secure, authority.cert_pem.tempfile() as trusted:
        assert "not trusted" in str(await failure_of(connect(base_url=secure.base_url)))
        monkeypatch.setenv("SSL_CERT_FILE", f"{trusted}.missing")
        assert "cannot be loaded" in str(await failure_of(connect(base_url=secure.base_url)))
        monkeypatch.setenv("SSL_CERT_FILE", trusted)
        async with connect(base_url=secure.base_url) as model:
            assert (await model.complete(HELLO)).message.text == "You said: Hello"
        assert secure.connections == 2


async def test_silence_times_out_and_is_retried(server, connect):
    server.respond = lambda body: Reply("a", stall_after=1)
    error = await failure_of(connect(idle_timeout=0.05, retries=1))
    assert "was silent for 0.05 s. Tried 2 times" in str(error)


async def test_keep_alive_comments_hold_off_the_idle_timeout(server, connect):
    server.script(reply := Reply("Late.", hold_after=0, keep_alive=0.02))

    async def release_later():
        await trio.sleep(1.5)
        reply.release()

    async with connect(idle_timeout=1, retries=0) as model, trio.open_nursery() as nursery:
        nursery.start_soon(release_later)
        assert (await model.complete(HELLO)).message.text == "Late."


async def test_a_cancelled_call_hangs_up_and_spares_the_next(server, connect):
    server.script(reply := Reply(["a", "b"], hold_after=1))

    async def cancel(event):
        scope.cancel()

    async with connect() as model:
        with trio.CancelScope() as scope, pytest.raises(trio.Cancelled):
            await model.complete(HELLO, cancel)
        await wait_for(reply.hung_up)
        assert (await model.complete(HELLO)).message.text == "You said: Hello"


@pytest.mark.parametrize("error", [KeyError(), httpx2.ReadError("mine"), KeyboardInterrupt()])
async def test_the_error_of_a_listener_passes_through_and_hangs_up(server, connect, error):
    server.script(reply := Reply(["a", "b"], hold_after=1))

    async def fail(event):
        raise error

    async with connect() as model:
        with pytest.raises(type(error)) as caught:
            await model.complete(HELLO, fail)
        await wait_for(reply.hung_up)
    assert caught.value is error
    assert len(server.requests) == 1


async def test_a_cancel_at_any_moment_leaves_the_next_call_unharmed(connect):
    async with connect(retries=0) as model:
        for steps in range(40):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(model.complete, HELLO)
                for _ in range(steps):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            assert (await model.complete(HELLO)).message.text == "You said: Hello"


async def test_calls_share_one_connection(server, connect):
    async with connect() as model:
        for _ in range(3):
            await model.complete(HELLO)
    assert (len(server.requests), server.connections) == (3, 1)


async def test_a_body_that_runs_on_after_its_end_does_not_hold_the_reply(server, connect):
    server.script(Raw(chain([delta(content="Hi"), DONE], repeat(delta(content="!" * 9999)))))
    async with connect() as model:
        assert (await model.complete(HELLO)).message.text == "Hi"


async def test_more_streams_than_a_default_pool_holds_are_open_at_once(server, connect, heard):
    replies = [Reply(["a", "b"], hold_after=1) for _ in range(150)]
    server.script(*replies)
    async with connect() as model, trio.open_nursery() as nursery:
        for _ in replies:
            nursery.start_soon(model.complete, HELLO, heard)
        for reply in replies:
            await wait_for(reply.paused)
        for reply in replies:
            reply.release()
    assert sorted(heard.joined(TextDelta)) == ["a"] * 150 + ["b"] * 150
