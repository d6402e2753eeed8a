"""What a webhook is owed reaches it in order, whatever fails on the way."""

from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio

from support.agents import puppet
from tercet.actors import Message, StoreError, TextPart
from tercet.actors.courier import GIVE_UP_SECONDS, NotDelivered
from tercet.actors.hub import open_hub
from tercet.actors.kernel import open_system
from tercet.actors.services import Services
from tercet.actors.storage.records import Owner, Webhook
from tercet.actors.testing import ScriptedModel, virtual_clock

OWNER = Owner("default", "ada")


class Post:
    """Stands in for the network. The URL `down` fails until `back_at`."""

    def __init__(self, store):
        self.store, self.back_at, self.pace = store, float("inf"), 0
        self.attempts, self.taken = [], []

    async def deliver(self, webhook, task):
        self.attempts.append(trio.current_time())
        await trio.sleep(self.pace)
        if webhook.url == "down" and trio.current_time() < self.back_at:
            raise NotDelivered("It is down.")
        self.taken.append(task.state)

    @asynccontextmanager
    async def running(self):
        services = Services(
            store=self.store,
            deliver=self.deliver,
            agents={"default": puppet},
            models=ScriptedModel(),
            clock=virtual_clock(),
        )
        async with open_system() as system, open_hub(system, services, 0) as hub:
            yield hub
        self.store = self.store.reopen()


@pytest.fixture
def post(store):
    return Post(store)


async def send(hub, text, url):
    message = Message("m", "user", (TextPart(text),))
    return await hub.send(hub.prepare(OWNER, message, webhook=Webhook("w", url, "1.0")))


async def test_retries_back_off_to_five_minutes_and_keep_the_order(post, autojump_clock):
    post.back_at = 2000
    async with post.running() as hub:
        await send(hub, "hi", "down")
        assert trio.current_time() == 0
        await trio.sleep(3000)
        assert (post.taken, await post.store.webhooks_owed()) == (["working", "completed"], [])
    for failures, (earlier, later) in enumerate(pairwise(post.attempts[:-1])):
        assert 1 <= (later - earlier) / min(0.5 * 2**failures, 300) <= 1.2


async def test_a_webhook_is_given_up_after_a_day(post, autojump_clock, caplog):
    async with post.running() as hub:
        await send(hub, "hi", "down")
        await trio.sleep(GIVE_UP_SECONDS - 1)
        assert await post.store.webhooks_owed()
        await trio.sleep(400)
        assert await post.store.webhooks_owed() == []
    assert caplog.messages == ["webhook failed", *["notification given up"] * 2]


async def test_a_restart_repeats_nothing_that_was_acknowledged(post, autojump_clock):
    post.pace = 0.1
    async with post.running() as hub:
        await send(hub, "status Busy", "up")
        await trio.sleep(0.25)
    assert post.taken == ["working", "working"]
    async with post.running():
        await trio.sleep(1)
    assert post.taken == ["working", "working", "completed"]


@pytest.mark.parametrize("replacement", [None, Webhook("w", "up", "1.0")])
async def test_what_is_owed_follows_a_replaced_webhook_and_ends_with_it(
    post, autojump_clock, replacement
):
    async with post.running() as hub:
        task = await send(hub, "hi", "down")
        await trio.sleep(100)
        await hub.webhooks(OWNER, task.id, add=replacement, remove="w")
        await trio.sleep(400)
        assert await post.store.webhooks_owed() == []
    assert post.taken == (["working", "completed"] if replacement else [])


async def test_a_slow_webhook_that_is_deleted_is_spared_its_backlog(post, autojump_clock):
    post.pace = 10
    async with post.running() as hub:
        task = await send(hub, "status Busy", "up")
        await trio.sleep(5)
        await hub.webhooks(OWNER, task.id, remove="w")
        await trio.sleep(100)
    assert post.taken == ["working"]


async def test_nothing_is_posted_before_it_is_stored_and_a_failing_store_loses_none(
    post, autojump_clock, store
):
    failures = ["load_task", "load_notifications", "commit"]

    async def interfere(operation):
        await trio.sleep(1)
        if post.attempts and failures[-1:] == [operation]:
            raise StoreError(failures.pop())

    async with post.running() as hub:
        store.interfere = interfere
        await send(hub, "hi", "up")
        assert post.attempts == []
        await trio.sleep(100)
    assert post.taken == ["working", "working", "completed"]
