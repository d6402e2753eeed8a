"""What every outbound HTTP call decides alike. This imports httpx2, so import it on use."""

import ipaddress
import ssl
import urllib.request
from collections.abc import Iterator

import httpx2


def proxy_for(url: httpx2.URL) -> str | None:
    """The proxy that the environment names for `url`. This machine is always reached directly."""
    try:
        address = ipaddress.ip_address(url.host)
        local = address.is_loopback or address.is_unspecified
    except ValueError:
        local = f".{url.host}".endswith(".localhost")
    if local or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def tls_context(url: httpx2.URL) -> ssl.SSLContext:
    """Raises `OSError` if the trusted certificates cannot be loaded."""
    if url.scheme == "http":
        # httpx2 would load the trusted certificates, which is slow, and never look at them.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.create_ssl_context()


def causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from causes(member)
    elif cause := error.__cause__ or error.__context__:
        yield from causes(cause)
