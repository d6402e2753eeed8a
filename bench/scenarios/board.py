"""The blackboard in process, on the memory store. Each round has a fresh process."""

import itertools
import multiprocessing
import os
import random
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import trio
from msgspec.structs import replace
from trio.testing import wait_all_tasks_blocked

from bench.harness import TERCET, Contender, Scenario, tercet_version
from bench.measure import STALL_SECONDS, Load, Meter, RoundFailed, Sample
from tercet.actors.board import Board
from tercet.actors.board.operations import Read
from tercet.runtime import Settings, open_runtime

Work = Callable[[Board, Load], Awaitable[Sample]]

_FILLERS = 100


async def repeat(step: Callable[[], Awaitable[float]], load: Load) -> Sample:
    """`step` gives its own latency, and the rate is the inverse of their mean."""
    for seconds in load.warmup_seconds, load.seconds:
        meter, deadline = Meter(os.getpid()), perf_counter() + seconds
        latencies = [await step()]
        while perf_counter() < deadline:
            latencies.append(await step())
    sample = meter.sample(len(latencies), latencies)
    return replace(sample, per_second=len(latencies) / sum(latencies), cpu_us=None)


async def wake(board: Board, load: Load, *, time_stalls: bool = False) -> Sample:
    numbers, stalls = itertools.count(), []

    async def step() -> float:
        number, woken = next(numbers), list[float]()

        async def wait() -> None:
            if (await board.wait("topic", "key", after_version=version)).payload != number:
                raise RoundFailed("a waiter got the wrong value")
            woken.append(perf_counter())

        async def other_work(last: float) -> None:
            longest = 0.0
            while len(woken) < load.concurrency:
                await trio.lowlevel.checkpoint()
                now = perf_counter()
                longest, last = max(longest, now - last), now
            stalls.append(longest)

        version = (await board.list("topic")).version
        async with trio.open_nursery() as nursery:
            for _ in range(load.concurrency):
                nursery.start_soon(wait)
            await wait_all_tasks_blocked()
            started = perf_counter()
            if time_stalls:
                nursery.start_soon(other_work, started)
            await board.publish("topic", "key", number)
        return woken[-1] - started

    sample = await repeat(step, load)
    return replace(sample, stall_ms=max(stalls) * 1e3) if stalls else sample


async def operate(keys: int, board: Board, load: Load) -> Sample:
    choose = random.Random(0).randrange

    async def fill(first: int) -> None:
        for number in range(first, keys, _FILLERS):
            await board.publish("topic", str(number), {"number": number})

    async def step() -> float:
        key, started = str(choose(keys)), perf_counter()
        old = await board.wait("topic", key)
        await board.delete("topic", key, if_version=old.version)
        new = await board.publish("topic", key, old.payload, if_version=0)
        entry = await board.read("topic", key)
        page = await board.perform(Read("topic", after_version=old.version, limit=1))
        if not (entry and entry.version == new.version and page.total == keys):
            raise RoundFailed("the board lost an entry")
        return (perf_counter() - started) / 5

    async with trio.open_nursery() as nursery:
        for first in range(_FILLERS):
            nursery.start_soon(fill, first)
    return await repeat(step, load)


async def _on_a_board(work: Work, load: Load) -> Sample:
    try:
        with trio.fail_after(load.warmup_seconds + load.seconds + STALL_SECONDS):
            async with open_runtime(Settings(mode="echo", store="memory")) as runtime:
                return await work(runtime.board(), load)
    except Exception as error:
        raise RoundFailed(repr(error)) from error


def _measure(work: Work, load: Load, folder: Path) -> Sample:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trio.run, _on_a_board, work, load).result()


def _contender(work: Work, name: str = TERCET) -> Contender:
    return Contender(name, tercet_version, partial(_measure, work))


SCENARIOS = [
    Scenario(
        name="wake",
        title="From a publish until its waiter runs, in process",
        load=Load(concurrency=1, warmup_seconds=0.3, seconds=1.5),
        contenders=[_contender(wake)],
    ),
    Scenario(
        name="crowd",
        title="From a publish until the last of many waiters runs, in process",
        load=Load(concurrency=10_000, warmup_seconds=0.1, seconds=3),
        contenders=[_contender(partial(wake, time_stalls=True))],
    ),
    Scenario(
        name="keys",
        title="Await, delete, publish, read and list on a topic of 100,000 keys, in process",
        load=Load(concurrency=1, warmup_seconds=0.3, seconds=1.5),
        contenders=[
            _contender(partial(operate, 100_000)),
            _contender(partial(operate, 1000), "tercet-1000-keys"),
        ],
    ),
]
