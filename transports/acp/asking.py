"""What is put to the editor's user: whether a call may run, and the agent's questions."""

from contextlib import suppress

import trio

from tercet.actors.activity import Decision
from tercet.actors.content import Message, TextPart, new_id
from tercet.actors.kernel import open_plain_nursery

from ..jsonrpc import RpcError
from ..peer import Peer
from . import wire
from .rendering import Question

_ANSWER_FORM = {
    "type": "object",
    "properties": {"answer": {"type": "string", "title": "Answer"}},
    "required": ["answer"],
}


async def ask_permission(peer: Peer, question: Question) -> Decision | None:
    """None if the user has cancelled the turn. Only an option that was offered allows."""
    choices = [wire.PermissionOption("allow-once", "Allow", "allow_once")]
    decisions: dict[str | None, Decision] = {"allow-once": "allow"}
    if (always := question.approval.always) is not None:
        name = f"Allow for this session: {always}"
        choices.append(wire.PermissionOption("allow-always", name, "allow_always"))
        decisions["allow-always"] = "always"
    choices.append(wire.PermissionOption("reject-once", "Reject", "reject_once"))
    request = wire.RequestPermission(question.session_id, question.call, choices)
    with suppress(RpcError):
        answer = await peer.request("session/request_permission", request, wire.Permission)
        match answer.outcome:
            case wire.Outcome("cancelled"):
                return None
            case wire.Outcome("selected", option) if option in decisions:
                return decisions[option]
    return "reject"


async def elicit(
    peer: Peer, session_id: str, question: str, cancelled: trio.Event
) -> Message | None:
    """The answer. None if the form was dismissed or could not be shown, or the turn cancelled."""
    form = {
        "mode": "form",
        "sessionId": session_id,
        "message": question,
        "requestedSchema": _ANSWER_FORM,
    }
    elicited = None
    async with open_plain_nursery() as nursery:

        async def withdraw() -> None:
            await cancelled.wait()
            nursery.cancel_scope.cancel()

        nursery.start_soon(withdraw)
        with suppress(RpcError):
            elicited = await peer.request("elicitation/create", form, wire.Elicited)
        nursery.cancel_scope.cancel()
    if elicited is None or elicited.action not in ("accept", "decline"):
        return None
    given = (elicited.content or {}).get("answer") if elicited.action == "accept" else None
    text = "(The user declined to answer.)" if given in (None, "") else str(given)
    return Message(new_id(), "user", (TextPart(text),))
