"""Runs an official A2A client for `support.official_client`, which documents calls and shapes.

Reads `{"call", "arguments"}` lines and writes `{"result"}` or `{"error"}` lines. What differs
between the SDK's generations is in `sdk_1_0` and `sdk_0_3`; the one argument names which.
"""

import asyncio
import importlib
import json
import sys
import traceback
import uuid
from contextlib import aclosing

import httpx
from a2a.client import (
    A2ACardResolver,
    AuthInterceptor,
    ClientConfig,
    ClientFactory,
    CredentialService,
)

sdk = importlib.import_module(sys.argv[1])

CALL_SECONDS = 30


def plain_card(card):
    return {
        "name": card.name,
        "description": card.description,
        "version": card.version,
        "streaming": bool(card.capabilities.streaming),
        "input_modes": list(card.default_input_modes),
        "output_modes": list(card.default_output_modes),
        "skills": [
            {"id": s.id, "name": s.name, "description": s.description, "tags": list(s.tags)}
            for s in card.skills
        ],
        **sdk.plain_access(card),
    }


def plain_content(holder):
    return {
        "text": "\n".join(sdk.get_text_parts(holder.parts)),
        "parts": [sdk.plain_part(part) for part in holder.parts],
        "metadata": sdk.plain_metadata(holder),
    }


def plain_message(message):
    return {
        "kind": "message",
        "id": message.message_id,
        "role": sdk.plain_role(message.role),
        "context_id": message.context_id or None,
        "task_id": message.task_id or None,
        **plain_content(message),
    }


def plain_artifact(artifact):
    return {"id": artifact.artifact_id, "name": artifact.name or None, **plain_content(artifact)}


def plain_status(status):
    parts = status.message.parts if status.message else []
    return {
        "state": sdk.plain_state(status.state),
        "status_text": "\n".join(sdk.get_text_parts(parts)),
    }


def plain_task(task):
    artifacts = [plain_artifact(artifact) for artifact in task.artifacts or []]
    return {
        "kind": "task",
        "id": task.id,
        "context_id": task.context_id,
        **plain_status(task.status),
        "text": artifacts[0]["text"] if artifacts else "",
        "artifacts": artifacts,
        "history": [plain_message(message) for message in task.history or []],
        "metadata": sdk.plain_metadata(task),
    }


def plain_status_update(update):
    return {
        "kind": "status",
        "task_id": update.task_id,
        "context_id": update.context_id,
        **plain_status(update.status),
        "final": getattr(update, "final", None),
    }


def plain_artifact_update(update):
    return {
        "kind": "artifact",
        "task_id": update.task_id,
        "context_id": update.context_id,
        **plain_artifact(update.artifact),
        "append": bool(update.append),
        "last_chunk": bool(update.last_chunk),
    }


PLAIN_EVENT = {
    "Message": plain_message,
    "Task": plain_task,
    "TaskStatusUpdateEvent": plain_status_update,
    "TaskArtifactUpdateEvent": plain_artifact_update,
}


def plain_error(error):
    response = getattr(error.__cause__, "response", None)
    return {
        "name": type(error).__name__,
        "message": str(error),
        "code": sdk.error_code(error),
        "http_status": response.status_code if response is not None else None,
        "trace": "".join(traceback.format_exception(error)),
    }


async def collect(stream, max_events=None):
    events = []
    async with aclosing(stream):
        async for item in stream:
            # Convert at once: the 0.3 client goes on changing the objects that it has yielded.
            event = sdk.event_of(item)
            events.append(PLAIN_EVENT[type(event).__name__](event))
            if len(events) == max_events:
                break
    return events


def user_message(text, parts, context_id, task_id):
    parts = ([] if text is None else [{"text": text}]) + (parts or [])
    return sdk.user_message(
        parts, message_id=str(uuid.uuid4()), context_id=context_id, task_id=task_id
    )


class Token(CredentialService):
    def __init__(self, token):
        self._token = token

    async def get_credentials(self, security_scheme_name, context):
        return self._token


class Peer:
    _http = None

    async def connect(self, base_url, token):
        if self._http:
            await self._http.aclose()
        self._http = httpx.AsyncClient(timeout=None, trust_env=False)
        self._token = token
        self._card = await A2ACardResolver(self._http, base_url).get_agent_card()

    def _client(self, **config):
        factory = ClientFactory(ClientConfig(httpx_client=self._http, **config))
        return factory.create(self._card, interceptors=[AuthInterceptor(Token(self._token))])

    async def card(self):
        return plain_card(self._card)

    async def extended_card(self):
        return plain_card(await sdk.extended_card(self._client()))

    async def send(self, blocking, **message):
        client = self._client(streaming=False, polling=not blocking)
        [reply] = await collect(sdk.send(client, user_message(**message)))
        return reply

    async def stream(self, max_events, **message):
        return await collect(sdk.send(self._client(), user_message(**message)), max_events)

    async def subscribe(self, id, max_events):
        return await collect(sdk.subscribe(self._client(), id), max_events)

    async def get(self, id, history_length):
        return plain_task(await sdk.get(self._client(), id, history_length))

    async def cancel(self, id):
        return plain_task(await sdk.cancel(self._client(), id))

    async def list(self, **filters):
        page = await sdk.list_tasks(self._client(), **filters)
        return {
            "tasks": [plain_task(task) for task in page.tasks],
            "next_page_token": page.next_page_token,
            "page_size": page.page_size,
            "total_size": page.total_size,
        }


async def main():
    peer = Peer()
    # Reading in a thread lets the loop close the connections of abandoned streams meanwhile.
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        try:
            async with asyncio.timeout(CALL_SECONDS):
                reply = {"result": await getattr(peer, request["call"])(**request["arguments"])}
        except Exception as error:
            reply = {"error": plain_error(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
