"""`tercet acp --connect URL`: carries an editor's lines to `/acp` of a server, and back.

It reads no settings file, so nothing in the opened repository can choose an address or a token.
"""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import click
import msgspec
import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    WebSocketConnection,
    wrap_client_stream,
)

from tercet.actors.errors import InvalidRequest, own_failure
from tercet.transports.blackboard.address import Address
from tercet.transports.blackboard.link import CONNECT_SECONDS, PING_SECONDS
from tercet.transports.http.exchange import Disconnected

from .acp_editor import Editor
from .acp_stdio import Stdio

_MAX_MESSAGE_BYTES = 256 * 1024 * 1024
_READ_BYTES = 256 * 1024
_PONG_SECONDS = 60.0
_PARTING_SECONDS = 0.8
"""For open requests to be answered once the editor has stopped sending."""


def bridge(stdio: Stdio, url: str) -> None:
    editor = Editor(stdio)
    stdio.watch_input()
    token = os.environ.get("TERCET_OPERATOR_TOKEN") or os.environ.get("TERCET_TOKEN")
    try:
        address = Address(url, token, "default", None, None)
    except InvalidRequest as error:
        trio.run(editor.turn_away, str(error))
        raise click.UsageError(str(error)) from None
    if (failure := trio.run(_Bridge(editor, address).run)) is not None:
        trio.run(editor.turn_away, failure)
        raise click.ClickException(failure)


class _Bridge:
    def __init__(self, editor: Editor, address: Address) -> None:
        self._editor = editor
        self._address = address
        self._connected = False
        self._lifetime = trio.CancelScope()

    async def run(self) -> str | None:
        """Until the editor leaves, or else returns what went wrong."""
        try:
            with self._lifetime, trio.fail_after(CONNECT_SECONDS) as self._connecting:
                await self._connect()
        except Exception as error:
            if not self._lifetime.cancel_called:
                return self._explain(own_failure(error))
        return None

    async def _connect(self) -> None:
        async with await self._address.open_stream() as stream, trio.open_nursery() as nursery:
            if isinstance(stream, trio.SSLStream):
                await stream.do_handshake()  # trio-websocket would hide why it failed.
            # Its reader can end without waking the handshake, so that end is watched for here.
            async with trio.open_nursery() as reading:
                await nursery.start(self._carry_down, stream, reading)
            if not self._connected:
                raise ConnectionError("it hung up without an answer.")

    async def _carry_down(
        self, stream: Any, reading: trio.Nursery, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()
        path = urlsplit(self._address.url).path.rstrip("/").removesuffix("/acp")
        socket = await wrap_client_stream(
            reading,
            stream,
            self._address.authority,
            f"{quote(path, safe='/%:@')}/acp",
            extra_headers=self._address.headers,
            message_queue_size=64,
            max_message_size=_MAX_MESSAGE_BYTES,
            receive_buffer_size=_READ_BYTES,
        )
        self._connected, self._connecting.deadline = True, float("inf")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._carry_up, socket)
            nursery.start_soon(_keep_in_touch, socket)
            with suppress(Disconnected):
                while True:
                    if isinstance(message := await socket.get_message(), str):
                        await self._editor.send(message)
            self._lifetime.cancel()

    async def _carry_up(self, socket: WebSocketConnection) -> None:
        # A lost connection is for the receiver to report, once it has passed on what did come.
        with suppress(ConnectionClosed):
            with suppress(Disconnected):
                while True:
                    await socket.send_message(await self._editor.receive())
            with trio.move_on_after(_PARTING_SECONDS):
                await self._editor.wait_answered()
            self._lifetime.cancel()

    def _explain(self, error: BaseException) -> str:
        while error.__cause__ is not None and not isinstance(error, trio.TooSlowError):
            error = own_failure(error.__cause__)
        match error:
            case ConnectionRejected(status_code=status):
                why = f"it answered {status}. {_refusal_in(error)}"
            case ConnectionClosed(reason=close):
                why = (close and close.reason) or "it was closed."
            case trio.TooSlowError():
                why = "it did not answer in time."
            case ConnectionRefusedError():
                why = "nothing listens there. Is `tercet serve` running?"
            case _:
                why = str(error) or type(error).__name__
        what = "Lost the connection to" if self._connected else "Cannot connect to"
        return f"{what} {self._address.url}: {''.join(filter(str.isprintable, why[:400]))}"


async def _keep_in_touch(socket: WebSocketConnection) -> None:
    with suppress(ConnectionClosed):
        while True:
            await trio.sleep(PING_SECONDS)
            with trio.fail_after(_PONG_SECONDS):
                await socket.ping()


def _refusal_in(refusal: ConnectionRejected) -> str:
    if refusal.status_code == 401:
        return "Set TERCET_OPERATOR_TOKEN or TERCET_TOKEN to a token of that server."
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(msgspec.json.decode(refusal.body or b"")["error"]["message"])
    return "Is that the URL of a Tercet server?"
