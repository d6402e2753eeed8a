"""Finds an agent's card, and the interface to call it by."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ... import jsonrpc
from .calls import BUSY, in_time, retrying
from .card import AgentCard, Binding, Interface, Version, read_card
from .errors import A2aError, BadAnswer, NotAllowed, Unauthorized, Unreachable
from .link import Link, shown

_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_MAX_CARD_BYTES = 1024 * 1024


async def find_card(link: Link, url: str) -> AgentCard:
    """`url` is the card's, or that of the agent, whose card is under it or at the host's root."""
    parts = urlsplit(url)
    if parts.path.endswith(".json"):
        return await _fetch(link, url)
    base, failures = parts.path.rstrip("/"), list[A2aError]()
    for folder in dict.fromkeys([base, ""]):
        for path in _PATHS:
            try:
                card = await _fetch(link, parts._replace(path=folder + path).geturl())
            except (BadAnswer, Unauthorized, NotAllowed) as error:
                failures += [error] if folder == base else []
                continue
            # The card at the root may be another agent's.
            if folder == base or base in [
                urlsplit(i.url).path.rstrip("/") for i in card.interfaces
            ]:
                return card
    raise next((error for error in failures if not isinstance(error, BadAnswer)), failures[0])


def choose(
    link: Link, card: AgentCard, version: Version | None, binding: Binding | None
) -> Interface:
    refusals = []
    for interface in card.usable(version, binding):
        try:
            link.check(interface.url, ", which the agent's card names,")
            return interface
        except NotAllowed as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]
    offered = ", ".join(f"{each.binding} {each.version}" for each in card.interfaces)
    raise BadAnswer(f"The agent offers no usable interface. It has: {link.quote(offered or None)}.")


async def _fetch(link: Link, url: str) -> AgentCard:
    async def attempt() -> tuple[Any, str]:
        headers = {"Accept": "application/json", "A2A-Version": "1.0"}
        response = await link.open("GET", url, headers)
        body = await response.read(min(link.max_bytes, _MAX_CARD_BYTES))
        if response.status in BUSY:
            message = f"{shown(url)} is unavailable (HTTP {response.status})."
            raise Unreachable(message, maybe_received=True)
        if response.status != 200:
            raise BadAnswer(f"There is no agent card at {shown(url)} (HTTP {response.status}).")
        try:
            return jsonrpc.parse(body), response.url
        except jsonrpc.RpcError:
            raise BadAnswer(f"There is no agent card at {shown(url)}: it is not JSON.") from None

    return read_card(*await retrying(partial(in_time, attempt, link.timeout), repeatable=True))
