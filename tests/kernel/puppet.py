"""An actor that does whatever a test sends it, and ways to watch the outcome."""

import inspect

import trio
from trio.testing import wait_all_tasks_blocked as settle

from tercet.actors import Actor, Request, Restart

SLOW = Restart(min_delay=10, jitter=0)
NEVER = Restart(limit=0)


class Boom(Exception):
    pass


class Do(Request[object]):
    """Has the actor call `action(actor)`, and answer with the result."""

    action: object


class Hold(Request[object]):
    """Is deferred, and its reply kept in the actor's `held`."""


async def call(action, actor):
    result = action(actor)
    return await result if inspect.isawaitable(result) else result


class Puppet(Actor):
    """Logs any other message, and answers with it."""

    def __init__(self, log):
        self.log = log
        self.held = []

    async def receive(self, message):
        match message:
            case Do(action):
                return await call(action, self)
            case Hold():
                self.held.append(self.defer(message))
            case _:
                self.log.append(message)
                return message


class Traced(Puppet):
    """Also logs its starts and stops. `hooks` maps such an entry to what it does next."""

    def __init__(self, name, log, hooks=None):
        super().__init__(log)
        self.name = name
        self.hooks = {} if hooks is None else hooks

    async def on_start(self):
        await self._note(f"start {self.name}")

    async def on_stop(self):
        await self._note(f"stop {self.name}")

    async def _note(self, entry):
        self.log.append(entry)
        if entry in self.hooks:
            await call(self.hooks[entry], self)


def boom(*_):
    raise Boom("boom")


async def boom_soon():
    await trio.sleep(1)
    boom()


def sleeps(seconds):
    return lambda _: trio.sleep(seconds)


CRASH = Do(boom)
HANG = Do(lambda _: trio.sleep_forever())
SELF = Do(lambda actor: actor)


async def occupy(ref, seconds):
    """Keep the actor's handler busy, with its mailbox empty."""
    await ref.tell(Do(sleeps(seconds)))
    await settle()


class Call:
    """The outcome of a call that runs beside the test."""

    outcome = "pending"

    def __init__(self):
        self.scope = trio.CancelScope()

    async def run(self, function, *args):
        with self.scope:
            try:
                self.outcome = await function(*args)
            except Exception as error:
                self.outcome = error
        if self.scope.cancelled_caught:
            self.outcome = "cancelled"

    async def cancel(self):
        self.scope.cancel()
        await settle()


async def begin(nursery, function, *args):
    call = Call()
    nursery.start_soon(call.run, function, *args)
    await settle()
    return call


def dead(system):
    return [letter.message for letter in system.dead_letters]
