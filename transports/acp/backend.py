"""What an ACP connection needs of the process that it runs in."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from tercet.actors.agent import Workspace
from tercet.actors.hub import Hub
from tercet.actors.model import Models
from tercet.actors.storage.records import Owner


class AcpSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[acp]` table of the settings."""

    text: Literal["live", "committed"] = "live"


class SignIn(Struct, frozen=True):
    """How an editor can get the user to supply a key."""

    args: tuple[str, ...]
    """Added to the agent's own command line, which the editor then runs in a terminal."""
    refresh: Callable[[], object]
    """Picks up a key that has been stored since the process began."""


class Backend(Struct, frozen=True, kw_only=True):
    hub: Hub
    owner: Owner
    models: Models
    model: str
    reasoning_effort: str | None
    settings: AcpSettings
    workspace: Workspace
    """Says what is protected and what commands inherit. Its root binds only a remote editor."""
    has_tools: bool
    """The agent is the built-in one, which has permission modes and commands."""
    may_change: bool
    """Its tool sets include `write` or `shell`."""
    may_read: bool = True
    """Its tool sets include `read`, without which it has no skills."""
    remote: bool = False
    """The editor is a client of a server, and has none of the rights of that server's user."""
    approves: bool = True
    """The editor may approve calls and loosen the permission mode."""
    sign_in: SignIn | None = None
    notices: Sequence[str] = ()
