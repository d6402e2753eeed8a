"""What the server and the client agree on."""

from tercet.actors.board import BoardFull
from tercet.actors.errors import InvalidRequest, Unavailable
from tercet.actors.kernel import Refused

SOCKET_PATH = "/board/ws"

AUTHOR_HEADER = b"tercet-author"
"""In the answer to an upgrade, percent-encoded. A client may not know its caller's name."""


class Rejected(Unavailable):
    """The server turned the client down, and would again: a wrong token or URL, or a limit."""


_STATUSES = {InvalidRequest: 400, Rejected: 429, BoardFull: 507}


def status_of(error: Refused) -> int:
    """Both the HTTP status and the JSON-RPC error code."""
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def error_of(status: int, message: str) -> Refused:
    kinds = (kind for kind, known in _STATUSES.items() if known == status)
    return next(kinds, Unavailable)(message)
