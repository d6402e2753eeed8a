"""hypercorn's HTTP/1.1 and HTTP/2 protocols, with the faults of version 0.18 mended."""

from contextlib import suppress

import h2.events
import h11
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from hypercorn.events import RawData
from hypercorn.protocol.events import Body, EndBody, Event, Response
from hypercorn.protocol.h2 import H2Protocol
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.protocol.ws_stream import WSStream
from trio.lowlevel import ParkingLot, checkpoint

from tercet.transports.http.listener_rules import CLOSE, Refusal, RequestParser


class Http1(H11Protocol):
    connection: RequestParser
    closing = False

    async def initiate(self) -> None:
        self.connection = RequestParser()

    @property
    def in_head(self) -> bool:
        return self.connection.their_state is h11.IDLE and bool(self.connection.trailing_data[0])

    @property
    def uploading(self) -> bool:
        return self.connection.their_state is h11.SEND_BODY

    async def farewell(self, refusal: Refusal | None) -> None:
        if refusal and self.connection.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            await self.send(RawData(bytes(refusal)))

    async def stream_send(self, event: Event) -> None:
        last = self.closing or self.uploading or isinstance(self.stream, WSStream)
        if last and isinstance(event, Response) and event.status_code != 101:
            event.headers.append(CLOSE)
        await super().stream_send(event)

    async def _check_protocol(self, event: h11.Request) -> None:
        """Ignore `Upgrade: h2c`, which HTTP has dropped and hypercorn can crash on."""

    async def _create_stream(self, request: h11.Request) -> None:
        # Like the default listener, decline compression, and take other upgrades as plain requests.
        ignored = b"sec-websocket-extensions" if self.connection.websocket else b"upgrade"
        await super()._create_stream(
            h11.Request(
                method=request.method,
                target=request.target,
                http_version=request.http_version,
                headers=[field for field in request.headers if field[0] != ignored],
            )
        )


class Http2(H2Protocol):
    closing = False
    in_head = False  # a request exists only once its head is whole

    async def initiate(
        self, headers: list[tuple[bytes, bytes]] | None = None, settings: bytes | None = None
    ) -> None:
        self._senders = ParkingLot()
        # Without this offer, browsers open their WebSockets over HTTP/1.1.
        del self.connection.local_settings[SettingCodes.ENABLE_CONNECT_PROTOCOL]
        await super().initiate(headers, settings)

    @property
    def uploading(self) -> bool:
        return self.connection.open_inbound_streams > 0

    async def farewell(self, refusal: Refusal | None) -> None:
        self.connection.close_connection()
        await self._flush()

    async def stream_send(self, event: Event) -> None:
        await super().stream_send(event)
        # hypercorn alone would buffer without bound for a client whose window is shut,
        # and would call a response finished before its last frame is written.
        if isinstance(event, Body | EndBody):
            while (pending := self.stream_buffers.get(event.stream_id)) and (
                pending.buffer or pending.complete
            ):
                await self._senders.park()

    async def _send_data(self, stream_id: int) -> None:
        await super()._send_data(stream_id)
        self._senders.unpark_all()

    async def _handle_events(self, events: list[h2.events.Event]) -> None:
        for event in events:
            if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.streams:
                # The rest of an upload that was answered early: hypercorn raises KeyError.
                self.connection.acknowledge_received_data(
                    event.flow_controlled_length, event.stream_id
                )
            elif isinstance(event, h2.events.RequestReceived) and self.closing:
                self._reset(event.stream_id, ErrorCodes.REFUSED_STREAM)
            elif isinstance(event, h2.events.RequestReceived) and not _is_servable(event):
                self._reset(event.stream_id, ErrorCodes.PROTOCOL_ERROR)
            else:
                await super()._handle_events([event])
            await checkpoint()
        await self._flush()

    async def _close_stream(self, stream_id: int) -> None:
        # hypercorn leaves an unfinished response open, and its client waiting for ever.
        if stream_id in self.streams and (pending := self.stream_buffers.get(stream_id)):
            self._reset(stream_id, ErrorCodes.INTERNAL_ERROR)
            await pending.close()
            self.priority.unblock(stream_id)  # so that the sending task forgets the stream
            await self._flush()
        await super()._close_stream(stream_id)

    def _reset(self, stream_id: int, code: ErrorCodes) -> None:
        with suppress(ProtocolError):  # the stream or the connection is closed already
            self.connection.reset_stream(stream_id, code)


def _is_servable(request: h2.events.RequestReceived) -> bool:
    """Tunnels are not served, and hypercorn crashes on a method or path outside ASCII."""
    fields = dict(request.headers)
    return (
        fields[b":method"].upper() != b"CONNECT"
        and (fields[b":method"] + fields[b":path"]).isascii()
    )
