"""The proposals that wait for a person's decision. One that is given up on disappears at once."""

from functools import partial

from .activity import Approval, Decision
from .errors import ApprovalNotFound
from .kernel import Actor, Reply, Request


class Await(Request[Decision], frozen=True):
    approval: Approval


class Pending(Request[list[Approval]], frozen=True):
    """Oldest first."""


class Decide(Request[Approval], frozen=True):
    id: str
    decision: Decision


ApprovalMail = Await | Pending | Decide


class Approvals(Actor[ApprovalMail]):
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Approval, Reply[Decision]]] = {}

    async def receive(self, message: ApprovalMail) -> list[Approval] | Approval | None:
        match message:
            case Await(approval):
                reply = self.defer(message)
                reply.on_withdrawn = partial(self._waiting.pop, approval.id)
                self._waiting[approval.id] = approval, reply
                return None
            case Pending():
                return [approval for approval, _ in self._waiting.values()]
            case Decide(id, decision):
                if id not in self._waiting:
                    raise ApprovalNotFound(f"No approval {id[:100]!r} is waiting.")
                approval, reply = self._waiting.pop(id)
                reply.resolve(decision)
                return approval
