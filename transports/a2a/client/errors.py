"""Why a call to another agent failed. No message holds a token."""


class A2aError(Exception):
    """The base of them all. A message may quote the remote agent, so treat it as data."""


class A2aRefused(A2aError):
    """The agent understood the request and said no. `code` is JSON-RPC's, in either binding."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Unauthorized(A2aError):
    """The agent wants a token, or another one."""


class Unreachable(A2aError):
    """No answer came. Unless `maybe_received`, the request certainly had no effect."""

    def __init__(self, message: str, *, maybe_received: bool, lasting: bool = False) -> None:
        super().__init__(message)
        self.maybe_received = maybe_received
        self.lasting = lasting
        """Trying again soon will not help."""


class BadAnswer(A2aError):
    """What came back is not A2A, or is too large."""


class NotAllowed(A2aError):
    """An address is malformed or not on the allow-list. Nothing was sent to it."""
