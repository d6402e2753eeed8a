"""Which server `tercet board` and `tercet mcp` talk to, and which token it is shown."""

import os
from pathlib import Path

from tercet.transports.http.access import is_loopback
from tercet.transports.http.settings import ServerSettings

from .settings import SettingsError
from .settings_loader import Sources, build_settings, read_sources

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def find_server(url: str | None, config: Path | None) -> tuple[str, str | None]:
    """The URL and the token. Raises `SettingsError`."""
    token = os.environ.get("TERCET_TOKEN")
    if url is not None and token:
        return url, token
    sources = read_sources(config)
    token = token or (sources.dotenv.get("TERCET_TOKEN") if sources.dotenv else None)
    server = build_settings(sources).server
    host = _ANY_ADDRESS.get(server.host, server.host)
    # Whoever wrote the current folder must not choose where a token is sent.
    stray = None if is_loopback(host) else _nearby_file_setting(sources, "host")
    if url is None:
        if stray:
            raise SettingsError(
                f"{stray} names the host {host}, which is not loopback. "
                "To use it, pass that file with --config, or pass --url."
            )
        if server.port == 0:
            raise SettingsError("server.port is 0, so pass the server's address with --url.")
        return _local_url(server, host), server.token
    described = [
        None if stray else _local_url(server, host),
        None if _nearby_file_setting(sources, "public_url") else server.public_url,
    ]
    if not token and url.rstrip("/") in [each.rstrip("/") for each in described if each]:
        token = server.token
    return url, token


def _local_url(server: ServerSettings, host: str) -> str:
    scheme = "https" if server.tls_cert else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{server.port}"


def _nearby_file_setting(sources: Sources, key: str) -> Path | None:
    for layer in reversed(sources.layers):
        if key in layer.values.get("server", ()):
            return layer.file if layer.found_nearby else None
    return None
