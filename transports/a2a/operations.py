"""A2A's operations, whichever generation and binding a request came by."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tercet.actors.events import Task
from tercet.actors.hub import Hub
from tercet.actors.storage.records import Owner, TaskQuery, Webhook
from tercet.actors.tasks.contents import snapshot_of
from tercet.actors.tasks.messages import Submission
from tercet.actors.tasks.subscription import Subscription

from ..http.exchange import Exchange
from ..jsonrpc import INVALID_PARAMS, RpcError, as_params
from ..paging import page_token, read_page_token
from . import webhooks
from .card import Card
from .dialect import Dialect, ListParams, SendRequest, TaskParams
from .errors import Code
from .push import Pusher
from .v1 import V1


class Invocation(Struct, gc=False):
    owner: Owner
    dialect: Dialect[Any]
    params: Any
    exchange: Exchange


class Stream(Struct):
    """What a streaming operation gives: a subscription, not yet entered."""

    subscription: Subscription
    history_length: int | None = None
    refuse_if_ended: bool = False


class Operations:
    def __init__(self, hub: Hub, card: Card, pusher: Pusher | None) -> None:
        self._pusher = pusher
        self._hub = hub
        self._card = card

    async def send(self, call: Invocation) -> object:
        request = call.dialect.read_send(call.params)
        submission = self._prepare(call, request)
        task = await (self._hub.send if request.blocking else self._hub.start)(submission)
        if task.direct is not None:
            return call.dialect.write_direct(task.direct, task.context_id)
        task = with_history(task, request.history_length)
        return call.dialect.write_event(task, task.id, task.context_id, False)

    async def stream(self, call: Invocation) -> Stream:
        request = call.dialect.read_send(call.params)
        return Stream(self._hub.stream(self._prepare(call, request)), request.history_length)

    def _prepare(self, call: Invocation, request: SendRequest) -> Submission:
        message, webhook = request.message, None
        if request.push_config:
            self._need_push()
            webhook = self._checked(webhooks.read_inline(request.push_config, call.dialect.version))
        if key := call.exchange.header(b"idempotency-key"):
            message = replace(message, idempotency_key=key)
        return self._hub.prepare(
            call.owner, message, request.context_id, request.task_id, webhook=webhook
        )

    async def subscribe(self, call: Invocation) -> Stream:
        params = as_params(call.params, TaskParams)
        after = call.exchange.header(b"last-event-id") or None
        # A client that resumes is owed the end of its stream, whatever has happened since.
        by_the_book = call.dialect is V1 and after is None
        subscription = self._hub.subscribe(
            call.owner, params.target, after, through_pause=by_the_book
        )
        return Stream(subscription, params.history_length, refuse_if_ended=by_the_book)

    async def get(self, call: Invocation) -> object:
        params = as_params(call.params, TaskParams)
        task = await self._hub.get(call.owner, params.target)
        return call.dialect.write_task(with_history(task, params.history_length))

    async def cancel(self, call: Invocation) -> object:
        params = as_params(call.params, TaskParams)
        return call.dialect.write_task(await self._hub.cancel(call.owner, params.target))

    async def list(self, call: Invocation) -> object:
        params = as_params(call.params, ListParams)
        if params.status and params.status not in call.dialect.states:
            known = ", ".join(call.dialect.state_names.values())
            raise RpcError(INVALID_PARAMS, f"Invalid params: `params.status` is none of {known}.")
        size, since = params.page_size or params.limit or 50, params.status_timestamp_after
        query = TaskQuery(
            owner=call.owner,
            context_id=params.context_id or None,
            state=call.dialect.states.get(params.status or ""),
            since=None if since is None else since.timestamp(),
            after=read_page_token(params.page_token, "pageToken"),
            limit=size + 1,
            journals=bool(params.include_artifacts or params.history_length),
        )
        listing = await self._hub.list(query)
        tasks = [snapshot_of(stored) for stored in listing.tasks[:size]]
        tasks = [with_history(task, params.history_length or 0) for task in tasks]
        if not params.include_artifacts:
            tasks = [replace(task, artifacts=()) for task in tasks]
        return {
            "tasks": [call.dialect.write_task(task) for task in tasks],
            "nextPageToken": page_token(tasks[-1].status.at, tasks[-1].id)
            if len(listing.tasks) > size
            else "",
            "pageSize": size,
            "totalSize": listing.total,
        }

    async def extended_card(self, call: Invocation) -> object:
        if not self._card.has_extended:
            undeclared = call.dialect is V1
            code = (
                Code.UNSUPPORTED_OPERATION
                if undeclared
                else Code.EXTENDED_AGENT_CARD_NOT_CONFIGURED
            )
            raise RpcError(code, "This server takes no tokens, so it has no extended card.")
        return await self.fullest_card(call)

    async def fullest_card(self, call: Invocation) -> object:
        url = self._card.url_for(call.exchange)
        return self._card.document(url, extended=self._card.has_extended)

    async def set_webhook(self, call: Invocation) -> object:
        self._need_push()
        task_id, webhook = webhooks.read_create(call.params, call.dialect.version)
        await self._hub.webhooks(call.owner, task_id, add=self._checked(webhook))
        return webhooks.write_config(task_id, webhook, call.dialect.version)

    async def get_webhook(self, call: Invocation) -> object:
        task_id, id = self._reference(call)
        for webhook in await self._hub.webhooks(call.owner, task_id):
            if id in (None, webhook.id):
                return webhooks.write_config(task_id, webhook, call.dialect.version)
        raise RpcError(Code.TASK_NOT_FOUND, "The task has no such push notification config.")

    async def list_webhooks(self, call: Invocation) -> object:
        task_id, _ = self._reference(call)
        found = await self._hub.webhooks(call.owner, task_id)
        configs = [webhooks.write_config(task_id, each, call.dialect.version) for each in found]
        return {"configs": configs, "nextPageToken": ""} if call.dialect is V1 else configs

    async def delete_webhook(self, call: Invocation) -> object:
        task_id, id = self._reference(call)
        if id is None:
            raise RpcError(INVALID_PARAMS, "Invalid params: the config's id is missing.")
        await self._hub.webhooks(call.owner, task_id, remove=id)
        return {} if call.dialect is V1 else None

    def _reference(self, call: Invocation) -> tuple[str, str | None]:
        self._need_push()
        return webhooks.read_reference(call.params, call.dialect.version)

    def _checked(self, webhook: Webhook) -> Webhook:
        self._need_push().check(webhook.url)
        return webhook

    def _need_push(self) -> Pusher:
        if self._pusher is None:
            message = "This server sends no push notifications."
            raise RpcError(Code.PUSH_NOTIFICATION_NOT_SUPPORTED, message)
        return self._pusher


Operation = Callable[[Operations, Invocation], Awaitable[object]]


def with_history(task: Task, length: int | None) -> Task:
    return task if length is None else replace(task, history=task.history[-length:][:length])
