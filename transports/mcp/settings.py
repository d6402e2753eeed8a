"""One `[mcp.NAME]` table of the settings."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import asdict

from ..models.settings import Seconds, printable_url

_URL = re.compile(r"https?://[^\s/?#]\S*", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")


class McpSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: Path | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    trusted: bool = False
    """Its tools need no approval, and its word that a tool only reads is believed."""
    start_timeout: Seconds = 30
    call_timeout: Seconds = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs exactly one of `command` and `url`")
        if self.command and self.headers:
            raise ValueError("`headers` goes with `url`, not with `command`")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("`args`, `env` and `cwd` go with `command`, not with `url`")
        if self.url and not (_URL.fullmatch(self.url) and printable_url(self.url) != "***"):
            raise ValueError("`url` must be an http:// or https:// URL")
        # Checked here because the HTTP library's own complaint would quote the value.
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a name in `headers` has a character that HTTP does not allow")
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"header {name} must be printable ASCII, with no space at an end")

    def secrets(self) -> list[str]:
        """The values to keep out of messages, and the parts of them that get quoted alone."""
        url = urlsplit(self.url or "")
        found = [
            *self.env.values(),
            *(line for value in self.env.values() for line in value.splitlines()),
            *self.headers.values(),
            *(value.rpartition(" ")[2] for value in self.headers.values()),
            url.password or url.username,
            url.query,
        ]
        return [secret for secret in dict.fromkeys(found) if secret]

    def __repr__(self) -> str:
        shown = asdict(self) | {
            "env": dict.fromkeys(self.env, "***"),
            "headers": dict.fromkeys(self.headers, "***"),
            "url": self.url and printable_url(self.url),
        }
        return f"McpSettings({', '.join(f'{k}={v!r}' for k, v in shown.items())})"
