"""Which agent `tercet card`, `send` and `task` talk to, and which token it is shown."""

import os
import shlex
from urllib.parse import urlsplit

from msgspec import Struct

from tercet.actors.errors import InvalidRequest
from tercet.transports.http.access import is_loopback


class Target(Struct, frozen=True):
    url: str
    token: str | None
    arguments: str
    """What names it again in a suggested command, without secrets."""


def find_agent(url: str, token: str | None, token_env: str | None) -> Target:
    """Raises `InvalidRequest`, which repeats no argument, since any may hold a secret."""
    has_scheme = "://" in url
    try:
        parts = urlsplit(url if has_scheme else f"//{url}")
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or any(map(str.isspace, url)) or parts.scheme not in ("", "http", "https"):
        raise InvalidRequest("URL must be like https://example.com/agent or localhost:7310.")
    if parts.username is not None:
        raise InvalidRequest("URL must hold no credentials. Pass a token with --token-env.")
    local = is_loopback(host)
    arguments = "URL" if parts.query else shlex.quote(url)
    if token_env is not None:
        arguments += f" --token-env {shlex.quote(token_env)}"
        if not (token := os.environ.get(token_env)):
            raise InvalidRequest("The variable that --token-env names is not set.")
    elif token is not None:
        arguments += " --token TOKEN"
    elif local:
        token = os.environ.get("TERCET_TOKEN")  # The local server's own secret.
    scheme = "" if has_scheme else "http://" if local else "https://"
    return Target(scheme + url, token or None, arguments)
