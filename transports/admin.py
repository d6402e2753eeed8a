"""Probes, and the operator's view of the server."""

from collections.abc import Callable, Mapping

from tercet.actors.hub import Hub
from tercet.actors.lifecycle import TERMINAL, TaskState
from tercet.actors.storage.records import TaskQuery, TaskRecord

from .http.access import Access
from .http.exchange import Exchange, HttpError
from .http.router import Routes
from .timestamps import format_time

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
    }
