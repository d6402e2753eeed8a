"""`a2a-sdk` on uvicorn, uvloop and httptools, with logs off and tasks in memory.

Usage: python a2a_sdk_server.py default|legacy AGENT PORT

The SDK's earlier request handler can be faster than its default one, so both are measured.
"""

import logging
import sys
from collections.abc import Awaitable, Callable

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, LegacyRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

Agent = Callable[[str, TaskUpdater], Awaitable[None]]


async def echo(text: str, task: TaskUpdater) -> None:
    await task.add_artifact([Part(text=text)], "reply", last_chunk=True)


async def chunks(text: str, task: TaskUpdater) -> None:
    count, tag = text.split()
    last = int(count) - 1
    for index in range(last + 1):
        part = Part(text=f"{tag}.{index} ")
        await task.add_artifact([part], "reply", append=index > 0, last_chunk=index == last)


AGENTS = {"echo": echo, "chunks": chunks}
HANDLERS = {"default": DefaultRequestHandler, "legacy": LegacyRequestHandler}


class Executor(AgentExecutor):
    """Takes a task through the states that Tercet's go through: submitted, working, completed."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        await self._agent(context.get_user_input(), task)
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main(handler_name: str, agent: str, port: int) -> None:
    logging.disable(logging.WARNING)
    interface = AgentInterface(
        url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = AgentCard(
        name=agent, supported_interfaces=[interface], capabilities=AgentCapabilities(streaming=True)
    )
    # Spares the copy of a task that the store otherwise makes on every read and write.
    store = InMemoryTaskStore(use_copying=False)
    handler = HANDLERS[handler_name](Executor(AGENTS[agent]), store, card)
    app = Starlette(routes=[*create_jsonrpc_routes(handler, "/"), Route("/readyz", Response())])
    uvicorn.run(
        app, port=port, loop="uvloop", http="httptools", access_log=False, proxy_headers=False
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
