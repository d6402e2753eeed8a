"""The `[server]` table of the settings."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

Seconds = Annotated[float, Meta(gt=0)]


class ServerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 7310
    public_url: str | None = None

    token: str | None = field(default_factory=lambda: os.environ.get("TERCET_TOKEN") or None)
    tokens: dict[str, str] = {}
    operator_token: str | None = field(
        default_factory=lambda: os.environ.get("TERCET_OPERATOR_TOKEN") or None
    )
    allow_anonymous: bool = False
    allowed_hosts: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()

    tls_cert: Path | None = None
    tls_key: Path | None = None
    http2: bool = False

    max_body_bytes: Annotated[int, Meta(gt=0)] = 16 * 1024 * 1024
    header_timeout: Seconds = 10
    idle_timeout: Seconds = 75
    stall_timeout: Seconds = 60
    keepalive_interval: Seconds = 15
