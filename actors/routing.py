"""What a message's ids and metadata say about where it goes."""

from hashlib import sha256
from uuid import UUID

import msgspec

from .board.rules import MAX_NAME_LENGTH
from .content import Message
from .errors import InvalidRequest
from .storage.records import Owner

MAX_ID_LENGTH = 1024


def check_ids(owner: Owner, context_id: str, task_id: str = "") -> None:
    check_id("caller", owner.caller)
    if context_id or task_id:
        check_id("contextId", context_id)
        check_id("taskId", task_id)


def check_id(name: str, id: str) -> None:
    """What is stored under it could otherwise not be read back."""
    if type(id) is not str or len(id) > MAX_ID_LENGTH or not id.isprintable():
        raise InvalidRequest(f"The {name} must be at most {MAX_ID_LENGTH} printable characters.")


def id_for_key(owner: Owner, idempotency_key: str) -> str:
    """Repeats thus meet at one task actor, which needs no table of keys to tell them apart."""
    digest = sha256(msgspec.json.encode((owner, idempotency_key))).digest()
    return str(UUID(bytes=digest[:16], version=5))


def board_named_in(message: Message) -> str | None:
    if (workspace := _metadata(message, "workspace")) is None:
        return None
    # Others' metadata may mean something else by the word. Only using the board is refused.
    return workspace[: MAX_NAME_LENGTH + 1] if isinstance(workspace, str) else ""


def hops_of(message: Message) -> int:
    hops = _metadata(message, "hops")
    # Protobuf peers pass every number on as a float.
    return int(min(max(hops, 0), 1_000_000)) if isinstance(hops, int | float) else 0


def _metadata(message: Message, name: str) -> object:
    for metadata in message.metadata, message.request_metadata:
        if metadata and (value := metadata.get(name)) is not None:
            return value
    return None
