"""The addresses that the operator lets the server call."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9_.*-]+)(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<path>/[^?#\\\x00-\x20\x7f]*)?(?P<query>[?#][^\x00-\x20\x7f]*)?",
    re.IGNORECASE | re.ASCII,
)
_DOTTED_QUAD = re.compile(r"([0-9]+\.){3}[0-9]+")
_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    """Read so strictly that no HTTP client can take it for another."""

    scheme: str | None
    host: str
    port: int | None
    segments: tuple[str, ...]

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises `ValueError` for anything but a plain http or https URL."""
        address = cls._read(url)
        if address is None or address.scheme is None or "*" in address.host:
            raise ValueError("it is not an http or https URL with a plain host and no password")
        return address

    @classmethod
    def _read(cls, text: str) -> "Address | None":
        if (match := _URL.fullmatch(text)) is None:
            return None
        scheme = match["scheme"] and match["scheme"].lower()
        port = int(match["port"]) if match["port"] else _PORTS.get(scheme)
        # Decoded first, as some servers do, so that no spelling of ".." leaves an allowed path.
        segments = tuple(filter(None, re.split(r"[/\\]", unquote(match["path"] or ""))))
        if (port or 0) > 65535 or any(each.partition(";")[0] == ".." for each in segments):
            return None
        try:
            return cls(scheme, _canonical(match["host"]), port, segments)
        except ValueError:
            return None

    def covers(self, other: "Address") -> bool:
        domain = self.host.removeprefix("*.")
        return (
            self.scheme in (None, other.scheme)
            and self.port in (None, other.port)
            and other.segments[: len(self.segments)] == self.segments
            and (
                self.host == "*"
                or other.host == domain
                or (domain != self.host and other.host.endswith(f".{domain}"))
            )
        )


class AllowList:
    """Patterns are `*`, `*:PORT`, `*.DOMAIN`, `HOST`, `HOST:PORT`, or a URL with such a host."""

    def __init__(self, patterns: Iterable[str]) -> None:
        """Raises `ValueError` for a malformed pattern."""
        self._patterns = [_pattern(pattern.strip()) for pattern in patterns]

    def allows(self, url: str) -> bool:
        try:
            address = Address.parse(url)
        except ValueError:
            return False
        return any(pattern.covers(address) for pattern in self._patterns)


def _canonical(host: str) -> str:
    """Raises `ValueError` for what looks like an IP address and is none."""
    if host.startswith("["):
        return str(ipaddress.IPv6Address(host[1:-1]))
    if _DOTTED_QUAD.fullmatch(host):
        return str(ipaddress.IPv4Address(host))
    return host.lower().removesuffix(".")


def _pattern(text: str) -> Address:
    address = Address._read(text.removesuffix("/*"))
    if address is None or (address.host != "*" and "*" in address.host.removeprefix("*.")):
        raise ValueError("a pattern is `*`, `*:PORT`, `*.DOMAIN`, `HOST[:PORT]` or an http(s) URL")
    return address
