"""A2A's error codes, and which of the runtime's refusals each stands for."""

from enum import IntEnum

from tercet.actors import errors
from tercet.actors.kernel import ActorError, Refused
from tercet.actors.storage.gate import NotStored
from tercet.actors.tasks.messages import Send, Start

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


def _explain(error: ActorError) -> str:
    cause = str(error.__cause__) if isinstance(error.__cause__, NotStored) else "The task stopped."
    if error.retry_safe or not isinstance(error.message, Send | Start):
        return f"{cause} Try again."
    task_id = error.message.submission.task_id
    return f"{cause} Your message may have been taken: get task {task_id} before you send it again."


def as_rpc_error(error: RpcError | Refused | ActorError) -> RpcError:
    if isinstance(error, ActorError):
        return RpcError(INTERNAL_ERROR, _explain(error))
    code = error.code if isinstance(error, RpcError) else _CODES.get(type(error), INTERNAL_ERROR)
    if not isinstance(code, Code):
        return RpcError(code, str(error))
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": code.name,
        "domain": "a2a-protocol.org",
    }
    return RpcError(code, str(error), [info])
