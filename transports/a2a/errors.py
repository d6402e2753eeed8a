"""A2A's error codes, and which of the runtime's refusals each stands for."""

from enum import IntEnum

from tercet.actors import errors
from tercet.actors.kernel import ActorError, Refused

from ..jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError


class Code(IntEnum):
    """The names are the protocol's `reason`s."""

    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    EXTENDED_AGENT_CARD_NOT_CONFIGURED = -32007
    VERSION_NOT_SUPPORTED = -32009


_CODES: dict[type[Exception], int] = {
    errors.TaskNotFound: Code.TASK_NOT_FOUND,
    errors.TaskNotCancelable: Code.TASK_NOT_CANCELABLE,
    errors.TaskNotWaiting: Code.UNSUPPORTED_OPERATION,
    errors.UnsupportedContent: Code.CONTENT_TYPE_NOT_SUPPORTED,
    errors.InvalidRequest: INVALID_PARAMS,
}


def as_rpc_error(error: RpcError | Refused | ActorError) -> RpcError:
    code = error.code if isinstance(error, RpcError) else _CODES.get(type(error), INTERNAL_ERROR)
    if not isinstance(code, Code):
        return RpcError(code, str(error))
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": code.name,
        "domain": "a2a-protocol.org",
    }
    return RpcError(code, str(error), [info])
