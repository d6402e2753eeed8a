"""What `tercet board` and `tercet mcp` do. Each command gives its exit code."""

import math
from pathlib import Path
from typing import Any

import trio

from tercet.actors.board import Awaited, Board, BoardFull, Entry, Listing, Published, Update
from tercet.actors.board import operations as ops
from tercet.actors.errors import InvalidRequest, Unavailable
from tercet.transports.blackboard import Rejected, connect_board

from .board_target import find_server
from .settings import SettingsError
from .terminal import Exit, Output, complain, read_stdin

_PATIENCE_SECONDS = 3
"""How long a read or write waits for a server that was there and has gone."""

_MAX_STDIN_BYTES = 4 * 1024 * 1024
"""Well over the board's own limits, since JSON may come indented."""


_FAILURES = {
    SettingsError: Exit.USAGE,
    InvalidRequest: Exit.USAGE,
    Rejected: Exit.REFUSED,
    BoardFull: Exit.REFUSED,
    Unavailable: Exit.UNREACHABLE,
}


def run(
    action: str,
    *,
    url: str | None,
    config: Path | None,
    workspace: str,
    author: str | None,
    as_json: bool = False,
    **arguments: Any,
) -> int:
    async def act(url: str, token: str | None) -> int:
        async with connect_board(
            url,
            token=token,
            workspace=workspace,
            author=author,
            patience=_PATIENCE_SECONDS,
            lazily=action == "mcp",
        ) as board:
            return int(await getattr(_Commands(board, Output(as_json)), action)(**arguments))

    code = 0
    try:
        server = find_server(url, config)
        for name in "value", "payload_json", "message":
            if arguments.get(name) == "-":
                arguments[name] = read_stdin(_MAX_STDIN_BYTES)
        code = trio.run(act, *server)
    except* BrokenPipeError:
        code = Exit.PIPE_CLOSED
    except* (SettingsError, InvalidRequest, BoardFull, Unavailable) as group:
        error = group.exceptions[0]
        complain(f"Error: {error}")
        code = next(code for kind, code in _FAILURES.items() if isinstance(error, kind))
    return code


class _Commands:
    def __init__(self, board: Board, output: Output) -> None:
        self._board = board
        self._output = output

    async def publish(
        self,
        topic: str,
        key: str,
        value: str | None,
        payload_json: str | None,
        ttl: float | None,
        if_version: int | None,
    ) -> Exit:
        operation = ops.Publish(topic, key, value, payload_json, ttl, if_version)
        return self._written(await self._board.perform(operation))

    async def delete(self, topic: str, key: str | None, if_version: int | None) -> Exit:
        operation = ops.Publish(topic, key, if_version=if_version, delete=True, all=key is None)
        return self._written(await self._board.perform(operation))

    def _written(self, result: Published) -> Exit:
        self._output.result(result)
        if result.status == "conflict":
            holder = f"has version {result.version}, by {result.author}"
            complain(f"Conflict: {result.key!r} {holder if result.version else 'has no value'}.")
            return Exit.CONFLICT
        if result.status == "absent":
            complain("There was nothing to delete.")
            return Exit.NOTHING
        self._output.row(result.version)
        return Exit.DONE

    async def read(
        self, topic: str | None, keys: tuple[str, ...], after_cursor: int | None
    ) -> Exit:
        if topic is None:
            await self._list_topics()
        elif after_cursor is not None:
            listing = await self._board.perform(ops.Read(topic, after_cursor=after_cursor, limit=0))
            self._output.result(listing)
            self._show_broadcasts(listing)
        elif not keys:
            await self._list_keys(topic)
        entries: list[Entry] = [await self._board.perform(ops.Read(topic, key)) for key in keys]
        for entry in entries:
            self._output.result(entry)
            if not entry.found:
                complain(f"{entry.key!r} has no value.")
            elif len(keys) == 1:
                self._output.value(entry.payload)
            else:
                self._output.row(entry.key, entry.payload)
        return Exit.DONE if all(entry.found for entry in entries) else Exit.NOTHING

    async def _list_topics(self) -> None:
        after = None
        while True:
            page = await self._board.topics(after_topic=after)
            self._output.result(page)
            for each in page.topics:
                self._output.row(each.topic)
            if not page.truncated:
                return
            after = page.topics[-1].topic

    async def _list_keys(self, topic: str) -> None:
        version = cursor = 0
        while True:
            page = await self._board.list(topic, after_version=version, after_cursor=cursor)
            self._output.result(page)
            for each in page.keys:
                self._output.row(each.key)
            if not page.truncated:
                return
            version, cursor = page.keys[-1].version, page.cursor

    def _show_broadcasts(self, news: Listing | Awaited) -> None:
        if news.missed:
            complain(f"{news.missed} earlier broadcasts are no longer kept.")
        for each in news.broadcasts:
            self._output.row(each.cursor, each.sender, each.message)

    async def wait(
        self,
        topic: str,
        keys: tuple[str, ...],
        any_one: bool,
        after_version: int,
        after_cursor: int | None,
        timeout: float | None,  # noqa: ASYNC109
    ) -> Exit:
        seconds = math.inf if timeout is None else timeout
        if after_cursor is not None:
            awaited = await self._board.wait_for_broadcasts(
                topic, after_cursor=after_cursor, seconds=seconds
            )
        else:
            awaited = await self._board.wait(
                topic,
                keys[0] if len(keys) == 1 else keys,
                mode="any" if any_one else "all",
                after_version=after_version,
                seconds=seconds,
            )
        self._output.result(awaited)
        if awaited.status != "resolved":
            complain(f"Nothing came in {seconds:g} s.")
            return Exit.NOTHING
        if len(keys) == 1:
            self._output.value(awaited.payload)
        for entry in sorted(awaited.entries, key=lambda entry: keys.index(entry.key)):
            self._output.row(entry.key, entry.payload)
        self._show_broadcasts(awaited)
        return Exit.DONE

    async def broadcast(self, message: str, topic: str, sender: str | None) -> Exit:
        result = await self._board.broadcast(message, topic, sender=sender)
        self._output.result(result)
        self._output.row(result.cursor)
        return Exit.DONE

    async def watch(self, topic: str, after_version: int | None, count: int | None) -> Exit:
        seen = 0
        async with self._board.watch(topic, after_version=after_version) as updates:
            while seen != count:
                update = await anext(updates)
                self._output.result(update)
                self._output.row(update.version, update.type, *_details(update))
                seen += 1
        return Exit.DONE

    async def mcp(self) -> Exit:
        from tercet.transports.mcp.board_server import serve_board  # The SDK is slow to import.

        await serve_board(self._board)
        return Exit.DONE


def _details(update: Update) -> tuple[object, ...]:
    if update.broadcast is not None:
        return update.broadcast.sender, update.broadcast.message
    if update.entry is not None:
        return update.key, update.entry.payload
    return () if update.key is None else (update.key,)
