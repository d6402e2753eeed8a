"""Random traffic, crashes, cancels, stops and retirements, under seeded schedules."""

import itertools
import logging
import random
from collections import Counter

import pytest
import trio
from kernel.puppet import boom
from trio.testing import MockClock

from tercet.actors import Actor, ActorError, Refused, Request, Restart, open_system

ACTS = ["answer"] * 6 + ["nap", "nap", "defer", "forward", "refuse", "crash", "crash in a job"]


class Order(Request[int]):
    number: int
    act: str


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.refs = []
        self.live = set()
        self.doubled = []
        self.begun, self.handled, self.dead = Counter(), Counter(), Counter()
        self.outcomes = {}

    def moment(self):
        # Few distinct durations, so that events often fall in the same instant.
        return self.random.choice([0, 0, 1, 1, 2])

    async def pause(self):
        await trio.sleep(self.moment())

    async def send(self):
        order = Order(next(self.numbers), self.random.choice(ACTS))
        ref, way = self.random.choice(self.refs), self.random.choice(["tell", "ask"])
        outcome = "cancelled " + way
        try:
            with trio.move_on_after(self.moment() if self.random.random() < 0.3 else float("inf")):
                answer = await getattr(ref, way)(order, urgent=self.random.random() < 0.1)
                outcome = "told" if way == "tell" else "answered"
                assert answer == (None if way == "tell" else order.number)
        except Refused:
            outcome = "failed"
        except ActorError as error:
            outcome = "unbegun" if error.retry_safe else "failed"
        finally:
            self.outcomes[order.number] = outcome

    async def client(self):
        for _ in range(40):
            if self.random.random() < 0.02:
                await self.random.choice(self.refs).stop()
            await self.send()
            await self.pause()


class Plain(Actor):
    def __init__(self, name, world):
        self.name, self.world = name, world

    async def receive(self, order):
        world = self.world
        world.begun[order.number] += 1
        match order.act:
            case "nap":
                await world.pause()
            case "defer":
                self.start_job(self.later, self.defer(order).resolve, order.number)
            case "forward":
                await world.send()
            case "refuse":
                raise Refused
            case "crash":
                boom()
            case "crash in a job":
                self.start_job(self.later, boom, None)
        world.handled[order.number] += 1
        return order.number

    async def later(self, function, argument):
        await self.world.pause()
        function(argument)

    def when_idle(self):
        return self.world.random.choice(["linger", "retire"])


class Hooked(Plain):
    async def on_start(self):
        world = self.world
        if self.name in world.live:
            world.doubled.append(self.name)
        world.live.add(self.name)
        await world.pause()
        if world.refs and world.random.random() < 0.1:
            await world.send()
        if world.refs and world.random.random() < 0.1:
            boom()

    async def on_stop(self):
        try:
            await self.world.pause()
        finally:
            self.world.live.remove(self.name)


async def play(world, strategy):
    def bury(letter):
        world.dead[letter.message.number] += 1

    restart = Restart(limit=6, within=10, min_delay=1, max_delay=2, jitter=0)
    options = {"capacity": 2, "restart": restart}
    with trio.fail_after(100_000):  # Virtual time gets here only if something hangs.
        async with (
            trio.open_nursery() as clients,
            open_system(strategy=strategy, on_dead_letter=bury) as system,
        ):
            refs = [await system.spawn(Hooked, name, world, **options) for name in "abc"]
            for kind in (Plain, Hooked):
                family = system.keyed(kind, world, idle_timeout=1, **options)
                refs += [family[0], family[1]]
            world.refs = refs
            async with trio.open_nursery() as first_wave:
                for _ in range(5):
                    first_wave.start_soon(world.client)
            for _ in range(5):  # These are still sending when the system shuts down.
                clients.start_soon(world.client)
            await trio.sleep(5)
    assert system.statistics().actors == 0


@pytest.mark.parametrize("seed", range(30))
def test_every_message_is_accounted_for_exactly_once(seed, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "tercet.actors.kernel")
    # trio's own hook for repeatable schedules, which its Hypothesis plugin uses too.
    monkeypatch.setattr("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr("trio._core._run._r", random.Random(seed))
    world = World(seed)
    strategy = ["one_for_one", "one_for_all", "rest_for_one"][seed % 3]
    trio.run(play, world, strategy, clock=MockClock(autojump_threshold=0))

    assert (world.doubled, world.live) == ([], set())
    assert len(world.outcomes) == next(world.numbers)
    possible = {  # How often it was begun, handled to the end, and a dead letter.
        "told": {(1, 1, 0), (1, 0, 1), (0, 0, 1)},
        "answered": {(1, 1, 0)},
        "failed": {(1, 0, 0), (1, 1, 0)},  # The latter was deferred.
        "unbegun": {(0, 0, 0)},
        "cancelled tell": {(0, 0, 0)},
        "cancelled ask": {(0, 0, 0), (1, 1, 0), (1, 0, 1)},
    }
    for number, outcome in world.outcomes.items():
        fate = world.begun[number], world.handled[number], world.dead[number]
        assert fate in possible[outcome], (number, outcome)
