"""Another agent's card, of any generation, and the interfaces in it that this client speaks."""

from typing import Any, Literal
from urllib.parse import urljoin

import msgspec
from msgspec import Struct

from ..dialect import SAFE_RETRIES
from .errors import BadAnswer
from .reading import as_wire

Binding = Literal["JSONRPC", "HTTP+JSON"]
Version = Literal["0.2", "0.3", "1.0"]

# 0.3's HTTP+JSON has a wire shape of its own, which is not spoken here.
_SPOKEN = {("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("JSONRPC", "0.2")}


class Interface(Struct, frozen=True):
    url: str
    binding: str
    version: str
    """Major and minor only."""
    tenant: str = ""


class AgentSkill(Struct, frozen=True):
    id: str = ""
    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()


class AgentCard(Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    version: str = ""
    interfaces: tuple[Interface, ...]
    """All that it lists, in its own order."""
    streaming: bool = False
    push_notifications: bool = False
    auth_required: bool = False
    safe_retries: bool = False
    """It honours `Idempotency-Key` and `Last-Event-ID`."""
    input_modes: tuple[str, ...] = ()
    output_modes: tuple[str, ...] = ()
    skills: tuple[AgentSkill, ...] = ()
    raw: dict[str, Any] = {}
    """The JSON as it came."""

    def usable(self, version: Version | None, binding: Binding | None) -> list[Interface]:
        """The newest version first, and otherwise in the card's order."""
        found = [
            each
            for each in self.interfaces
            if (each.binding, each.version) in _SPOKEN
            and version in (None, each.version)
            and binding in (None, each.binding)
        ]
        return sorted(found, key=lambda each: each.version, reverse=True)


class _Listed(Struct, rename="camel"):
    url: str = ""
    protocol_binding: str = ""
    transport: str = ""
    protocol_version: str = ""
    tenant: str = ""


class _Capabilities(Struct, rename="camel"):
    streaming: bool = False
    push_notifications: bool = False
    extensions: list[dict[str, Any]] = []


class _Card(Struct, rename="camel"):
    name: str
    description: str = ""
    version: str | float = ""
    url: str = ""
    preferred_transport: str = ""
    protocol_version: str = "0.3"
    supported_interfaces: list[Any] = []
    additional_interfaces: list[Any] = []
    capabilities: Any = {}
    default_input_modes: tuple[str, ...] = ()
    default_output_modes: tuple[str, ...] = ()
    skills: list[Any] = []
    security: list[Any] = []
    security_requirements: list[Any] = []


def read_card(document: Any, found_at: str) -> AgentCard:
    try:
        card = as_wire(document, _Card)
        can = as_wire(card.capabilities, _Capabilities)
        skills = tuple(as_wire(each, AgentSkill) for each in card.skills)
        interfaces = _interfaces(card, found_at)
    except (msgspec.ValidationError, ValueError) as error:
        raise BadAnswer(f"The agent's card cannot be read: {str(error)[:300]}.") from None
    requirements = card.security or card.security_requirements
    return AgentCard(
        name=card.name,
        description=card.description,
        version=str(card.version),
        interfaces=interfaces,
        streaming=can.streaming,
        push_notifications=can.push_notifications,
        auth_required=bool(requirements) and all(requirements),  # An empty one admits anyone.
        safe_retries=any(each.get("uri") == SAFE_RETRIES["uri"] for each in can.extensions),
        input_modes=card.default_input_modes,
        output_modes=card.default_output_modes,
        skills=skills,
        raw=document,
    )


def _interfaces(card: _Card, found_at: str) -> tuple[Interface, ...]:
    listed = [as_wire(each, _Listed) for each in card.supported_interfaces]
    # These fields are the older generation's, whatever version the card claims.
    old = "0.2" if card.protocol_version.startswith("0.2") else "0.3"
    older = [_Listed(card.url, card.preferred_transport)]
    older += [as_wire(each, _Listed) for each in card.additional_interfaces]
    interfaces = [
        Interface(
            urljoin(found_at, each.url),
            (each.protocol_binding or each.transport or "JSONRPC").upper(),
            ".".join((each.protocol_version or version).split(".")[:2]),
            each.tenant,
        )
        for group, version in ((listed, "1.0"), (older, old))
        for each in group
        if each.url
    ]
    return tuple(dict.fromkeys(interfaces))
