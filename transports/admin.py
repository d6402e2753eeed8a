"""Probes, and the operator's view of the server."""

from collections.abc import Callable, Mapping

import msgspec

from tercet.actors.activity import Approval, Decision
from tercet.actors.errors import ApprovalNotFound
from tercet.actors.hub import Hub
from tercet.actors.lifecycle import TERMINAL, TaskState
from tercet.actors.storage.records import TaskQuery, TaskRecord
from tercet.actors.timestamps import format_time

from .http.access import Access
from .http.exchange import Exchange, HttpError
from .http.router import Routes

_MAX_LIMIT = 1000
_UNCACHED = ((b"cache-control", b"no-store"),)


class Admin:
    def __init__(
        self, hub: Hub, access: Access, describe: Callable[[Exchange], Mapping[str, object]]
    ) -> None:
        self._hub = hub
        self._access = access
        self._describe = describe

    def routes(self) -> Routes:
        return {
            ("GET", "/healthz"): self._health,
            ("GET", "/readyz"): self._readiness,
            ("GET", "/admin/status"): self._status,
            ("GET", "/admin/tasks"): self._tasks,
            ("GET", "/admin/approvals"): self._approvals,
            ("POST", "/admin/approvals/*"): self._decide,
        }

    async def _health(self, exchange: Exchange) -> None:
        await exchange.respond_json({"status": "ok"}, headers=_UNCACHED)

    async def _readiness(self, exchange: Exchange) -> None:
        await self._hub.check_ready()
        await exchange.respond_json({"status": "ready"}, headers=_UNCACHED)

    async def _status(self, exchange: Exchange) -> None:
        self._access.check_overseer(exchange)
        counts = await self._hub.count()
        tasks = {
            "total": sum(counts.values()),
            "active": sum(count for state, count in counts.items() if state not in TERMINAL),
            "byState": {state: counts.get(state, 0) for state in TaskState},
        }
        status = {"running": self._hub.accepting, **self._describe(exchange), "tasks": tasks}
        await exchange.respond_json(status, headers=_UNCACHED)

    async def _tasks(self, exchange: Exchange) -> None:
        self._access.check_overseer(exchange)
        limit = exchange.query.get("limit", "50")
        if not (limit.isdecimal() and len(limit) < 10 and 1 <= int(limit) <= _MAX_LIMIT):
            raise HttpError(400, f"`limit` must be a whole number from 1 to {_MAX_LIMIT}.")
        listing = await self._hub.list(TaskQuery(limit=int(limit)))
        rows = [_summary(task.record) for task in listing.tasks]
        await exchange.respond_json({"tasks": rows, "total": listing.total}, headers=_UNCACHED)

    async def _approvals(self, exchange: Exchange) -> None:
        self._access.check_operator(exchange)
        approvals = [_described(approval) for approval in await self._hub.approvals()]
        await exchange.respond_json({"approvals": approvals}, headers=_UNCACHED)

    async def _decide(self, exchange: Exchange) -> None:
        self._access.check_operator(exchange)
        try:
            decision = msgspec.json.decode(await exchange.body(4096), type=_Verdict).decision
            approval = await self._hub.decide(exchange.stars[0], decision)
        except (ValueError, RecursionError):
            raise HttpError(400, 'Send {"decision": "allow"}, "always" or "reject".') from None
        except ApprovalNotFound as error:
            raise HttpError(404, str(error)) from None
        await exchange.respond_json({"id": approval.id, "decision": decision})


class _Verdict(msgspec.Struct):
    decision: Decision


def _described(approval: Approval) -> dict[str, object]:
    expires_at = None if approval.expires_at is None else format_time(approval.expires_at)
    return {**msgspec.to_builtins(approval), "expiresAt": expires_at}


def _summary(record: TaskRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "contextId": record.session.context_id,
        "caller": record.session.owner.caller,
        "state": record.status.state,
        "createdAt": format_time(record.created_at),
        "updatedAt": format_time(record.status.at),
        "artifacts": record.artifact_count,
        "history": record.message_count,
        "parentId": None if record.parent is None else record.parent.task_id,
    }
