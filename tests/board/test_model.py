"""Random histories of a board, checked step by step against a simple model.

Time moves in whole seconds and nothing settles between steps, so publishes land in the very instant
in which waits begin or time out, entries expire, the janitor sweeps and topics retire.
"""

import itertools
import math
import random
from dataclasses import dataclass, field

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock, wait_all_tasks_blocked

from tercet.actors.board import BoardFull
from tercet.actors.board.rules import BoardLimits
from tercet.actors.errors import Unavailable
from tercet.actors.testing import MemoryStore, virtual_clock
from tercet.runtime import Settings, open_runtime

TOPICS, KEYS, MAX_KEYS = "st", "abc", 2
SETTINGS = Settings(mode="echo", board=BoardLimits(max_keys=MAX_KEYS))
RETIREMENT = 60

topics, keys = st.sampled_from(TOPICS), st.sampled_from(KEYS)
seconds = st.sampled_from([1, 1, 2, RETIREMENT, RETIREMENT + 1])
conditions = st.sampled_from([None, None, None, "current", "absent", "stale"])


def step(name, *arguments):
    return st.tuples(st.just(name), *arguments)


publishes = step("publish", topics, keys, st.sampled_from([0, 1, 2, RETIREMENT, 500]), conditions)
waits = step(
    "wait",
    topics,
    st.lists(keys, min_size=1, max_size=2, unique=True),
    st.sampled_from(["all", "any"]),
    st.booleans(),
    st.sampled_from([500, 0, 1, 2, RETIREMENT, 500]),
    st.integers(0, 4),
)
sleeps = step("sleep", seconds)
others = [
    step("delete", topics, keys, conditions),
    step("clear", topics),
    step("broadcast", topics, st.sampled_from([1, 1, 30, 55])),
    step("look", topics),
    step("catch_up", topics),
    step("restart"),
]
steps = st.sampled_from([publishes] * 5 + [waits] * 3 + [sleeps] * 3 + others).flatmap(lambda s: s)


@dataclass
class Value:
    key: str
    payload: int
    version: int
    since: float
    until: float
    replaced: bool = False


@dataclass
class TopicModel:
    live: dict = field(default_factory=dict)
    values: list = field(default_factory=list)
    unread: list = field(default_factory=list)
    ring: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    version: int = 0
    cursor: int = 0
    watched: list = field(default_factory=list)
    """What a watch has seen that is cut off and resumed again and again."""

    def expire(self):
        for value in sorted(self.live.values(), key=lambda value: (value.until, value.key)):
            if value.until <= trio.current_time():
                del self.live[value.key]
                self.changes.append(("expired", value.key, None))

    def end(self, key):
        if value := self.live.pop(key, None):
            value.until, value.replaced = trio.current_time(), True

    def delete(self, key):
        self.end(key)
        self.changes.append(("deleted", key, None))

    def condition(self, key, kind):
        """An `if_version`, and whether it holds."""
        current = self.live[key].version if key in self.live else 0
        versions = {None: None, "current": current, "absent": 0, "stale": self.version + 1000}
        return versions[kind], versions[kind] in (None, current)

    def expect_new(self, version):
        assert version > self.version
        self.version = version


class Machine:
    def __init__(self):
        self.models = {topic: TopicModel() for topic in TOPICS}
        self.payloads = itertools.count()
        self.waits = []

    async def run(self, steps):
        store, steps = MemoryStore(durable=True), iter([*steps, *(("catch_up", t) for t in TOPICS)])
        while store:
            runtime = open_runtime(SETTINGS, store=store, clock=virtual_clock())
            async with trio.open_nursery() as self.nursery, runtime as runtime:
                self.board = runtime.board()
                await self.nursery.start(self.watch_live, TOPICS[0])  # The other may retire.
                store = store.reopen() if await self.until_restart(steps) else None
        for wait in self.waits:
            check_wait(*wait)

    async def until_restart(self, steps):
        for name, *arguments in steps:
            if name == "restart":
                await wait_all_tasks_blocked()
                return True
            for model in self.models.values():
                model.expire()
            await getattr(self, name)(*arguments)
        return False

    async def sleep(self, seconds):
        await trio.sleep(seconds)

    async def publish(self, topic, key, ttl, condition):
        model, payload, now = self.models[topic], next(self.payloads), trio.current_time()
        if_version, holds = model.condition(key, condition)
        call = self.board.publish(topic, key, payload, ttl_seconds=ttl, if_version=if_version)
        full = sum(len(each.live) for each in self.models.values()) == MAX_KEYS
        if not holds:
            assert (await call).status == "conflict"
        elif full and ttl and key not in model.live:
            with pytest.raises(BoardFull):
                await call
        else:
            model.expect_new((await call).version)
            model.end(key)
            model.live[key] = Value(key, payload, model.version, now, now + ttl)
            model.values.append(model.live[key])
            model.changes.append(("published", key, payload))

    async def delete(self, topic, key, condition):
        model = self.models[topic]
        if_version, holds = model.condition(key, condition)
        result = await self.board.delete(topic, key, if_version=if_version)
        expected = "deleted" if key in model.live else "absent"
        assert result.status == (expected if holds else "conflict")
        if result.status == "deleted":
            model.expect_new(result.version)
            model.delete(key)

    async def clear(self, topic):
        model, result = self.models[topic], await self.board.clear(topic)
        assert result.status == ("deleted" if model.live or model.ring else "absent")
        if result.status == "deleted":
            model.expect_new(result.version)
            for key in [*model.live, *([None] if model.ring else [])]:
                model.delete(key)
            model.ring, model.unread = [], []

    async def broadcast(self, topic, count):
        model = self.models[topic]
        for message in map(str, itertools.islice(self.payloads, count)):
            await self.board.broadcast(message, topic)
            model.ring = [*model.ring, message][-50:]
            model.unread.append(message)
            model.changes.append(("broadcast", None, message))

    async def look(self, topic):
        model, board = self.models[topic], self.board
        assert {
            each.topic: (each.keys, each.broadcasts) for each in (await board.topics()).topics
        } == {
            name: (len(each.live), len(each.ring))
            for name, each in self.models.items()
            if each.live or each.ring
        }
        listing = await board.list(topic, after_cursor=model.cursor)
        assert [(k.key, k.version) for k in listing.keys] == [
            (value.key, value.version) for value in model.live.values()
        ]
        assert [each.message for each in listing.broadcasts] == model.unread[-50:]
        assert listing.missed == len(model.unread[:-50])
        model.cursor, model.unread = listing.cursor, []
        for key in KEYS:
            entry, value = await board.read(topic, key), model.live.get(key)
            assert (entry and entry.payload) == (value and value.payload)

    async def wait(self, topic, keys, mode, only_newer, seconds, head_start):
        model, began = self.models[topic], trio.current_time()
        after = model.version if only_newer else 0
        call = self.board.wait(topic, keys, mode=mode, after_version=after, seconds=seconds)

        async def wait():
            result = await call
            times = began, began + seconds, trio.current_time()
            self.waits.append((model, keys, mode, after, result, *times))

        self.nursery.start_soon(wait)
        for _ in range(head_start):
            await trio.lowlevel.checkpoint()

    async def watch_live(self, topic, task_status):
        model = self.models[topic]
        async with self.board.watch(topic) as watch:
            model.expire()
            task_status.started(None)
            start, updates = len(model.changes), []
            with pytest.raises(Unavailable):
                async for update in watch:
                    updates.append(update)
        model.expire()
        assert [summary(update) for update in updates] == model.changes[start:][: len(updates)]
        assert all(kind == "expired" for kind, *_ in model.changes[start + len(updates) :])

    async def catch_up(self, topic):
        model = self.models[topic]
        version = model.watched[-1].version if model.watched else 0
        if latest := model.changes and (await self.board.list(topic)).version:
            async with self.board.watch(topic, after_version=version) as watch:
                while watch.version < latest:
                    model.watched += await watch.next_updates()
        # A topic's versions need not begin at 1, so a watch from 0 may open with a gap.
        seen = [each for n, each in enumerate(model.watched) if n or each.type != "gap"]
        assert [summary(update) for update in seen] == model.changes


def summary(update):
    content = (
        update.entry.payload if update.entry else update.broadcast and update.broadcast.message
    )
    return update.type, update.key, content


def check_wait(model, keys, mode, after, result, began, deadline, ended):
    """What happened in the instant in which a wait began or ended, it may or may not have seen."""
    wanted = [value for value in model.values if value.key in keys and value.version > after]
    possible = {
        (v.key, v.payload)
        for v in wanted
        if v.since <= ended
        and (v.until > began or v.since >= began or (v.replaced and v.until == began))
    }
    certain = [v for v in wanted if v.until > began and v.since < deadline]
    earliest = [min((v.since for v in certain if v.key == key), default=math.inf) for key in keys]
    due = max(began, (max if mode == "all" else min)(earliest))
    assert ended <= min(due, deadline)
    if result.status == "resolved":
        assert {(entry.key, entry.payload) for entry in result.entries} <= possible
        assert len(result.entries) >= (len(keys) if mode == "all" else 1)
    elif result.status == "timed_out":
        assert ended == deadline
        assert due > deadline or deadline == began


@settings(max_examples=300)
@given(st.lists(steps, min_size=15, max_size=50), st.integers(0, 1000))
def test_the_board_behaves_like_its_model(steps, schedule):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setattr(trio._core._run, "_r", random.Random(schedule))
        trio.run(Machine().run, steps, clock=MockClock(autojump_threshold=0))
