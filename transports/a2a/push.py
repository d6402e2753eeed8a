"""Posting notifications to webhooks, which callers name and so must not lead inside our network."""

import ipaddress
import re
import socket
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import msgspec
import trio

from tercet.actors.courier import NotDelivered
from tercet.actors.errors import InvalidRequest
from tercet.actors.events import ArtifactUpdate, Task
from tercet.actors.lifecycle import ACTIVE
from tercet.actors.storage.records import Webhook

from ..allowlist import Address, AllowList
from .v03 import V03
from .v1 import V1

if TYPE_CHECKING:
    import ssl

    import httpx2

_TIMEOUT = 15.0
_CONNECT_TIMEOUT = 5.0
"""Leaves time for a host's other addresses."""
_AT_ONCE_TO_A_HOST = 16
_LOOKUPS_AT_ONCE = 16
"""They run in trio's 40 shared threads, which agents need too."""
_HOW_TO_ALLOW = "The operator can allow it with --allow (the setting `allow`)."

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_LOCAL_NAME = re.compile(r"(.*\.)?(localhost|local|internal|home\.arpa)|[^.]*")
_ODD_NUMBER = re.compile(r"(.*\.)?(0x[0-9a-f]*|[0-9]+)")
"""Such as 2130706433 and 0x7f.1, which resolvers take for addresses."""


def is_public(host: str) -> bool:
    """As far as its text can tell. For a name, the address that it resolves to decides."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return not (_LOCAL_NAME.fullmatch(host) or _ODD_NUMBER.fullmatch(host))
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(str(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)))
        if (inner := address.ipv4_mapped or address.sixtofour) is not None:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


class _Host:
    """Each has its own limits, so that a dead one cannot take the places of the others."""

    def __init__(self) -> None:
        self.posts = trio.CapacityLimiter(_AT_ONCE_TO_A_HOST)
        self.lookup = trio.Lock()


class Pusher:
    def __init__(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self._hosts: WeakValueDictionary[object, _Host] = WeakValueDictionary()
        self._lookups = trio.CapacityLimiter(_LOOKUPS_AT_ONCE)

    def check(self, url: str) -> None:
        """When a webhook is registered. It looks nothing up: the answer could change anyway."""
        try:
            address = Address.parse(url)
        except ValueError as error:
            raise InvalidRequest(f"The webhook's `url` cannot be used: {error}.") from None
        if not (is_public(address.host) or self._allowed.allows(url)):
            raise InvalidRequest(f"The webhook's `url` is not a public address. {_HOW_TO_ALLOW}")

    async def deliver(self, webhook: Webhook, task: Task) -> None:
        address = Address.parse(webhook.url)
        host = self._hosts.setdefault((address.host, address.port), _Host())
        async with host.posts:
            for body in _bodies(webhook, task):
                with trio.move_on_after(_TIMEOUT) as timeout:
                    async with host.lookup, self._lookups:
                        ips = await self._resolve(webhook, address)
                    await self._post(webhook, address, ips, msgspec.json.encode(body))
                if timeout.cancelled_caught:
                    raise NotDelivered(f"{address.host} did not answer within {_TIMEOUT:g} s.")

    async def _post(self, webhook: Webhook, address: Address, ips: list[str], body: bytes) -> None:
        import httpx2  # Slow to import.

        url, problem = httpx2.URL(webhook.url), "it has no address"
        headers = {"host": url.netloc.decode(), **_headers(webhook)}
        extensions = {"sni_hostname": address.host, "timeout": {"connect": _CONNECT_TIMEOUT}}
        # The address that was checked is the one dialled: no second look-up, proxy or redirect.
        for ip in ips:
            request = httpx2.Request(
                "POST", url.copy_with(host=ip), headers=headers, content=body, extensions=extensions
            )
            try:
                status = await self._send(request)
            except httpx2.TransportError as error:
                problem = type(error).__name__
                continue
            if 200 <= status < 300:
                return
            raise NotDelivered(f"{address.host} answered HTTP {status}.")
        raise NotDelivered(f"{address.host} could not be reached: {problem}.")

    async def _send(self, request: "httpx2.Request") -> int:
        import httpx2

        async with httpx2.AsyncHTTPTransport(verify=self._tls) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()  # Its body is of no interest, and could be endless.
            return response.status_code

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        import httpx2

        return httpx2.create_ssl_context()

    async def _resolve(self, webhook: Webhook, address: Address) -> list[str]:
        try:
            found = await trio.socket.getaddrinfo(
                address.host, address.port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            raise NotDelivered(f"{address.host} could not be resolved.") from None
        ips = list(dict.fromkeys(str(each[4][0]) for each in found))
        if not (self._allowed.allows(webhook.url) or all(map(is_public, ips))):
            raise NotDelivered(f"{address.host} is not at a public address. {_HOW_TO_ALLOW}")
        return ips


def _bodies(webhook: Webhook, task: Task) -> Iterator[object]:
    if webhook.version != "1.0":
        yield V03.write_task(task)
        return
    for artifact in () if task.state in ACTIVE else task.artifacts:
        update = ArtifactUpdate(artifact, last_chunk=True)
        yield V1.write_event(update, task.id, task.context_id, False)
    yield V1.write_event(task.status, task.id, task.context_id, False)


def _headers(webhook: Webhook) -> dict[str, str]:
    media_type = "application/a2a+json" if webhook.version == "1.0" else "application/json"
    headers = {"content-type": media_type}
    if webhook.credentials:
        headers["authorization"] = f"{webhook.scheme or 'Bearer'} {webhook.credentials}"
    if webhook.token:
        headers["x-a2a-notification-token"] = webhook.token
    return headers
