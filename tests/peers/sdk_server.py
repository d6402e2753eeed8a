"""A server on whichever `a2a-sdk` is importable. Its agent knows some of the puppet's commands.

It prints its port. The card at `/` offers streams, and the one under `/polled` does not.
"""

import asyncio
import logging
import socket
import uuid

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

CURRENT = hasattr(types.AgentCard, "DESCRIPTOR")

if CURRENT:
    from a2a.helpers import new_task_from_user_message as new_task
    from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
    from google.protobuf.json_format import MessageToDict, ParseDict

    def part(**fields):
        return ParseDict(fields, types.Part())

    def card(url, streaming):
        interfaces = [
            types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding in ("JSONRPC", "HTTP+JSON")
        ]
        can = types.AgentCapabilities(streaming=streaming)
        return types.AgentCard(name="sdk", supported_interfaces=interfaces, capabilities=can)

    def routes(executor):
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card("", True))
        return [*create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)]

    as_json, AGENT = MessageToDict, types.Role.ROLE_AGENT
    FILE = part(raw="AP8=", filename="a.bin", mediaType="x/y")
else:
    from a2a.server.apps import A2AStarletteApplication
    from a2a.utils import new_task

    def part(**fields):
        return types.Part.model_validate(fields)

    def card(url, streaming):
        return types.AgentCard(
            name="sdk",
            description="",
            version="1",
            url=url,
            skills=[],
            capabilities=types.AgentCapabilities(streaming=streaming),
            default_input_modes=[],
            default_output_modes=[],
        )

    def routes(executor):
        handler = DefaultRequestHandler(executor, InMemoryTaskStore())
        return A2AStarletteApplication(card("", True), handler).routes()

    def as_json(model):
        return model.model_dump(mode="json", exclude_none=True)

    AGENT = types.Role.agent
    FILE = part(file={"bytes": "AP8=", "name": "a.bin", "mimeType": "x/y"})


class Puppet(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        command, _, argument = text.partition(" ")
        if command == "respond":
            said = types.Message(message_id="m", role=AGENT, parts=[part(text=argument)])
            return await event_queue.enqueue_event(said)
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        else:
            await asyncio.sleep(0.1)  # Meanwhile the task still shows its question.
        task, id = TaskUpdater(event_queue, context.task_id, context.context_id), str(uuid.uuid4())
        await task.start_work()
        match command:
            case "drip":
                for number in range(int(argument)):
                    await task.add_artifact([part(text=f"{number} ")], id, append=number > 0)
                    await asyncio.sleep(0.02)
            case "hang":
                await task.add_artifact([part(text="hanging")], id)
                await asyncio.Event().wait()
            case "ask":
                question = task.new_agent_message([part(text=argument)])
                return await task.requires_input(question, **({} if CURRENT else {"final": True}))
            case "reject":
                return await task.reject(task.new_agent_message([part(text=argument)]))
            case "artifacts":
                await task.add_artifact([FILE])
                await task.add_artifact([part(data={"n": 1})])
                await task.add_artifact([part(text="see attached")])
            case _:
                await task.add_artifact([part(text=text)], id)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def serve_card(request):
    streaming = "polled" not in request.url.path
    return JSONResponse(as_json(card(f"http://{request.headers['host']}/", streaming)))


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    cards = [Route(f"{at}/.well-known/agent-card.json", serve_card) for at in ("", "/polled")]
    app = Starlette(routes=[*cards, *routes(Puppet())])
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])
