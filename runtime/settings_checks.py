"""The rules of the settings that a field's type cannot state. Each raises `BadSetting`."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from tercet.runtime.settings_schema import BadSetting, Key, spell
from tercet.transports.a2a.settings import PeerSettings
from tercet.transports.allowlist import Address
from tercet.transports.http.settings import ServerSettings
from tercet.transports.models.settings import ProviderSettings, resolve_providers

HIDDEN = "<hidden secret>"
"""Stands for a secret in print. Its space keeps a saved copy from becoming a well-known token."""

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def check_server(server: ServerSettings) -> None:
    if not re.fullmatch(r"[^\s/:]+|[^\s/\[\]]*:[^\s/\[\]]*:[^\s/\[\]]*", server.host):
        raise BadSetting(("server", "host"), "must be a name or address, with no scheme or port")
    if server.public_url is not None:
        url = _http_url(("server", "public_url"), server.public_url)
        if "@" in url.netloc or url.query or url.fragment:
            raise BadSetting(
                ("server", "public_url"),
                "goes on the public card, so it cannot hold a user, password, query or fragment",
            )
    if server.tls_cert and not server.tls_key:
        raise BadSetting(("server", "tls_cert"), "needs `tls_key` too")
    if server.tls_key and not server.tls_cert:
        raise BadSetting(("server", "tls_key"), "needs `tls_cert` too")
    for at, host in enumerate(server.allowed_hosts):
        if not re.fullmatch(r"[^\s/]+", host):
            raise BadSetting(
                ("server", "allowed_hosts", at), "must be a host name, with no scheme or path"
            )
    for at, origin in enumerate(server.cors_origins):
        _check_origin(("server", "cors_origins", at), origin)
    _check_tokens(server)


def check_providers(providers: Mapping[str, ProviderSettings]) -> None:
    resolved = resolve_providers(providers, {})
    for name in providers:
        key, provider = ("providers", name), resolved[name]
        if not name or "/" in name:
            raise BadSetting(key, "a provider's name cannot be empty or hold a `/`")
        if provider.base_url is None:
            raise BadSetting((*key, "base_url"), "is required")
        _http_url((*key, "base_url"), provider.base_url)
        if provider.api_key is not None:
            _check_secret((*key, "api_key"), provider.api_key)
        if provider.api_key_env is not None and not VARIABLE_NAME.fullmatch(provider.api_key_env):
            raise BadSetting((*key, "api_key_env"), "must be the name of an environment variable")


def check_peers(peers: Mapping[str, PeerSettings]) -> None:
    for name, peer in peers.items():
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise BadSetting(("peers", name), "a name is up to 64 letters, digits, `_`, `.` or `-`")
        try:
            Address.parse(peer.url)
        except ValueError as error:
            raise BadSetting(("peers", name, "url"), str(error)) from None
        if peer.token is not None:
            _check_secret(("peers", name, "token"), peer.token)


def _check_tokens(server: ServerSettings) -> None:
    if "" in server.tokens:
        raise BadSetting(("server", "tokens", ""), "a caller needs a name")
    if server.token is not None and "default" in server.tokens:
        raise BadSetting(("server", "tokens", "default"), "server.token is already this caller's")
    tokens: dict[Key, str | None] = {
        ("server", "token"): server.token,
        **{("server", "tokens", caller): token for caller, token in server.tokens.items()},
        ("server", "operator_token"): server.operator_token,
    }
    owners: dict[str, Key] = {}
    for key, token in tokens.items():
        if token is not None:
            _check_secret(key, token)
            if owners.setdefault(token, key) != key:
                raise BadSetting(key, f"must differ from {spell(owners[token])}")


def _check_secret(key: Key, secret: str) -> None:
    if not secret:
        raise BadSetting(key, "is empty; give it a value or leave it out")
    if secret == HIDDEN:
        raise BadSetting(key, "is the placeholder that `tercet config` prints, not the secret")
    if not re.fullmatch(r"[!-~]+", secret):
        raise BadSetting(
            key, "goes in an HTTP header, so it must be ASCII with no spaces or line breaks"
        )


def _check_origin(key: Key, origin: str) -> None:
    url = _split(origin)
    if url is None or "*" in origin:
        raise BadSetting(key, 'must be one origin, such as "https://app.example.com"')
    # Browsers send exactly this form, so any other spelling would never match.
    address = url.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))
    if origin != (exact := f"{url.scheme}://{address}"):
        raise BadSetting(key, f'must be an origin as browsers send it, with no path: "{exact}"')


def _http_url(key: Key, text: str) -> SplitResult:
    url = _split(text)
    if url is None or url.scheme not in _DEFAULT_PORTS:
        raise BadSetting(key, "must be an http:// or https:// URL, with no spaces")
    return url


def _split(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        _ = url.port  # Reading the port is what checks it.
    except ValueError:
        return None
    return url if url.hostname and text.isprintable() and " " not in text else None
