"""Tercet's side of the kernel scenarios: trio tasks sending to one counter."""

from collections.abc import Awaitable, Callable
from time import perf_counter

import trio

from bench.kernels import TELLS_A_BATCH, Tally, assignment, hand_in
from bench.measure import RoundFailed, Sample
from tercet.actors import Actor, Ref, Request, open_system


class Add(Request[int]):
    amount: int


class Counter(Actor[Add]):
    total = 0

    async def receive(self, message: Add) -> int:
        self.total += message.amount
        return self.total


async def ask(counter: Ref[Add], tally: Tally) -> None:
    sent = 0
    while (started := perf_counter()) < tally.deadline:
        sent += 1
        if await counter.ask(Add(1)) < sent:
            raise RoundFailed("an ask was answered before it was handled")
        tally.latencies.append(perf_counter() - started)
    tally.sent.append(sent)


async def tell(counter: Ref[Add], tally: Tally) -> None:
    while perf_counter() < tally.deadline:
        for _ in range(TELLS_A_BATCH):
            await counter.tell(Add(1))
        await counter.ask(Add(0))
        tally.sent.append(TELLS_A_BATCH)


Sender = Callable[[Ref[Add], Tally], Awaitable[None]]
SENDERS: dict[str, Sender] = {"ask": ask, "tell": tell}


async def measure(sender: Sender, senders: int, seconds: float) -> Sample:
    async with open_system() as system:
        counter = await system.spawn(Counter)
        tally = Tally(seconds)
        async with trio.open_nursery() as nursery:
            for _ in range(senders):
                nursery.start_soon(sender, counter, tally)
        return tally.sample(await counter.ask(Add(0)))


if __name__ == "__main__":
    work, load = assignment()
    trio.run(measure, SENDERS[work], load.concurrency, load.warmup_seconds)
    hand_in(trio.run(measure, SENDERS[work], load.concurrency, load.seconds))
