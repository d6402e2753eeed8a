"""The blackboard's four tools."""

import inspect
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from ..board import Awaited
from ..board import operations as ops
from ..board.rules import check_name
from ..kernel import Refused, open_plain_nursery
from ..model import ToolSpec
from .calling import Call
from .tool import Arguments, Tool, ToolContext, ToolError, schema_of

_PUBLISHER = {
    "type": "string",
    "description": "The subagent that should publish it. You hear at once if that one ends first.",
}


def _peer_tool(kind: type[ops.Operation[Any]]) -> Tool:
    name, waits = f"peer_{kind.verb}", kind is ops.Await

    async def run(context: ToolContext, arguments: Arguments) -> str:
        assert isinstance(context, Call)
        arguments = dict(arguments)
        publisher = (arguments.pop("publisher", None) or None) if waits else None
        if arguments.get("keys") == []:
            del arguments["keys"]
        try:
            operation = kind.parse(arguments)
            if isinstance(operation, ops.Await):
                result = await _await(context, operation, publisher)
            else:
                result = await context.turn.board.perform(operation)
        except Refused as error:
            raise ToolError(f"{name}: {error}") from None
        return _as_text(result)

    schema = schema_of(kind)
    schema.pop("description", None)
    if waits:
        schema["properties"]["publisher"] = _PUBLISHER
    reads = waits or kind is ops.Read
    return Tool(
        spec=ToolSpec(name, inspect.getdoc(kind) or "", schema),
        run=run,
        kind="think",
        repeatable=reads,
        company="together" if waits else "parallel" if reads else "alone",
        whole=True,
    )


async def _await(context: Call, operation: ops.Await, publisher: object) -> Awaited:
    turn, board, began = context.turn, context.turn.board, trio.current_time()

    def cancelled(reason: Any) -> Awaited:
        waited_ms = round((trio.current_time() - began) * 1000)
        about = {"topic": operation.topic, "key": operation.key, "waited_ms": waited_ms}
        return Awaited(status="cancelled", reason=reason, **about)

    async def look() -> Awaited:
        return await board.perform(replace(operation, timeout_seconds=0))

    try:
        if publisher is None:
            return await board.perform(operation)
        check_name("publisher", publisher)
        # Looking first also lets a subagent of this very step get under way.
        if (result := await look()).status == "resolved":
            return result
        async with open_plain_nursery() as nursery:

            async def give_up_when_it_ends() -> None:
                parents = [turn.task_id, *([turn.parent.task_id] if turn.parent else [])]
                await context.job.tree.roster.wait_until_ended(parents, str(publisher))
                nursery.cancel_scope.cancel()

            nursery.start_soon(give_up_when_it_ends)
            result = await board.perform(operation)
            nursery.cancel_scope.cancel()
            return result
        result = await look()
        return result if result.status == "resolved" else cancelled("publisher_ended")
    except trio.Cancelled:
        context.leave_result(_as_text(cancelled("aborted")))
        raise


def _as_text(result: object) -> str:
    return msgspec.json.format(msgspec.json.encode(result)).decode()


PEER_TOOLS = tuple(map(_peer_tool, ops.PEER_OPERATIONS))
