"""Everything that a Tercet process can be told. `docs/settings.md` describes each key."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, field, to_builtins
from msgspec.structs import asdict, force_setattr

from tercet.actors.agent.settings import ApprovalSettings, Limits
from tercet.actors.board.rules import BoardLimits
from tercet.runtime.settings_checks import HIDDEN, check_peers, check_providers, check_server
from tercet.runtime.settings_schema import (
    ANY_NAME,
    BadSetting,
    Key,
    SettingsError,
    Table,
    check_fields,
    matches,
    rewrite_text,
)
from tercet.transports.a2a.settings import A2aSettings, CardSettings, PeerSettings
from tercet.transports.acp.backend import AcpSettings
from tercet.transports.allowlist import AllowList
from tercet.transports.http.settings import Seconds, ServerSettings
from tercet.transports.mcp.settings import McpSettings
from tercet.transports.models.settings import (
    DEFAULT_MODEL,
    ProviderSettings,
    printable_url,
    resolve_providers,
)

__all__ = ["SECRET_KEYS", "URL_KEYS", "Settings", "SettingsError"]

SECRET_KEYS: tuple[Key, ...] = (
    ("server", "token"),
    ("server", "tokens", ANY_NAME),
    ("server", "operator_token"),
    ("providers", ANY_NAME, "api_key"),
    ("peers", ANY_NAME, "token"),
    ("mcp", ANY_NAME, "env", ANY_NAME),
    ("mcp", ANY_NAME, "headers", ANY_NAME),
)
"""Never shown, blanked in logs, and writable as `env:NAME` in a file."""

URL_KEYS: tuple[Key, ...] = (
    ("providers", ANY_NAME, "base_url"),
    ("mcp", ANY_NAME, "url"),
    ("peers", ANY_NAME, "url"),
)
"""Shown without the credentials that they may hold."""

ToolSet = Literal["read", "write", "shell", "plan", "team", "a2a"]

_SECRET_NAME = re.compile("auth|cookie|credential|key|pass|secret|token", re.IGNORECASE)


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Valid once built: a bad value raises `SettingsError`. Building it reads no file."""

    mode: Literal["agent", "llm", "echo"] = "agent"
    agent: str | None = None
    model: str = DEFAULT_MODEL
    reasoning_effort: str | None = None
    system_prompt: str | None = None
    max_history: Annotated[int, Meta(ge=0)] = 100

    tools: tuple[Literal[ToolSet, "all"], ...] = ("plan", "team", "a2a")
    extra_tools: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    workspace: Path | None = None
    """None is the current folder."""

    state_dir: Path | None = None
    """None keeps state in memory."""
    store: Literal["sqlite", "memory"] = "sqlite"
    turn_timeout: Annotated[float, Meta(ge=0)] = 600
    """0 for none."""
    task_ttl: Seconds = 7 * 24 * 60 * 60
    conversation_ttl: Seconds | None = None
    shutdown_timeout: Annotated[float, Meta(ge=0)] = 5
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    server: ServerSettings = field(default_factory=ServerSettings)
    card: CardSettings = field(default_factory=CardSettings)
    limits: Limits = field(default_factory=Limits)
    approvals: ApprovalSettings = field(default_factory=ApprovalSettings)
    board: BoardLimits = field(default_factory=BoardLimits)
    a2a: A2aSettings = field(default_factory=A2aSettings)
    acp: AcpSettings = field(default_factory=AcpSettings)
    providers: dict[str, ProviderSettings] = {}
    mcp: dict[str, McpSettings] = {}
    peers: dict[str, PeerSettings] = {}

    def __post_init__(self) -> None:
        # msgspec checks types when it decodes, but not what code passes to a constructor.
        for name, value in check_fields(Settings, asdict(self)).items():
            force_setattr(self, name, value)
        if self.agent is not None and self.mode != "agent":
            raise BadSetting(("mode",), "cannot be used together with `agent`; remove one of them")
        for index, pattern in enumerate(self.allow):
            try:
                AllowList([pattern])
            except ValueError as error:
                raise BadSetting(("allow", index), str(error)) from None
        check_server(self.server)
        check_providers(self.providers)
        check_peers(self.peers)

    def secrets(self) -> frozenset[str]:
        """Every token, key and URL credential, with those that providers take from `os.environ`."""
        found: set[str] = set()

        def collect(key: Key, text: str) -> str:
            if key[0] == "mcp" and matches(key, SECRET_KEYS):
                # Most of these are plain values, and hiding those would garble ordinary text.
                if text and _SECRET_NAME.search(str(key[-1])):
                    found.update(filter(None, (text, text.rpartition(" ")[2])))
            elif matches(key, SECRET_KEYS):
                found.add(text)
            elif matches(key, URL_KEYS):
                url = urlsplit(text)
                for credential in filter(None, (url.password or url.username, url.query)):
                    found.update((credential, unquote(credential)))
            return text

        rewrite_text(self._effective(), collect)
        return frozenset(found)

    def printable(self) -> Table:
        """The settings in effect as plain tables, with secrets hidden."""

        def hide(key: Key, text: str) -> str:
            if matches(key, SECRET_KEYS):
                return HIDDEN
            return printable_url(text) if matches(key, URL_KEYS) else text

        table: Table = rewrite_text(self._effective(), hide)
        return table

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self.printable().items())})"

    def _effective(self) -> Table:
        fields = asdict(self) | {"providers": resolve_providers(self.providers, os.environ)}
        table: Table = to_builtins(fields, enc_hook=str)
        return table
