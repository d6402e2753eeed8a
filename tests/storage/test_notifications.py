"""What every store promises of the notifications that webhooks are owed."""

from support.records import task_write
from tercet.actors import StatusUpdate, TaskState
from tercet.actors.content import agent_message
from tercet.actors.storage.records import (
    Delivered,
    Owner,
    SessionKey,
    Stale,
    TaskRecord,
    Webhook,
    WebhookKey,
)

SESSION = SessionKey(Owner("default", "ada"), "c")
STATUSES = [StatusUpdate(TaskState.WORKING, at, agent_message(f"{at}")) for at in (1.0, 2.0, 3.0)]
WEBHOOKS = (Webhook("a", "https://a.test", "1.0", "t", "Basic", "c"), Webhook("b", "b", "0.3"))
A, B = WebhookKey("t", "a"), WebhookKey("t", "b")


async def owe(store, statuses, task_id="t"):
    ended = StatusUpdate(TaskState.COMPLETED, 9.0)
    record = TaskRecord(task_id, SESSION, 0.5, ended, webhooks=WEBHOOKS)
    owed = [(webhook.id, status) for status in statuses for webhook in WEBHOOKS]
    assert await store.commit([task_write(store.epoch, record, notifications=owed)]) == [None]


async def owed(store, key, limit=10):
    return [each.status for each in await store.load_notifications(key, limit)]


async def test_notifications_outlive_a_restart_in_order(stores):
    await owe(stores.store, STATUSES[:1])
    await owe(stores.store, STATUSES[1:])
    store = await stores.restart()
    assert (await owed(store, A), await owed(store, B, 2)) == (STATUSES, STATUSES[:2])
    assert set(await store.webhooks_owed()) == {A, B}
    assert (await store.load_task("t")).record.webhooks == WEBHOOKS


async def test_a_delivery_clears_one_webhook_up_to_its_position(store):
    await owe(store, STATUSES[:2])
    _, second = await store.load_notifications(A, 10)
    await owe(store, STATUSES[2:])
    assert await store.commit([Delivered(A, second.position)]) == [None]
    assert (await owed(store, A), await owed(store, B)) == (STATUSES[2:], STATUSES)
    (last,) = await store.load_notifications(A, 10)
    await store.commit([Delivered(A, last.position)])
    assert await store.webhooks_owed() == [B]


async def test_notifications_go_with_their_task(store):
    await owe(store, STATUSES)
    await owe(store, STATUSES, "other")
    await store.delete(Stale({"other": 9.0}, {}))
    assert set(await store.webhooks_owed()) == {A, B}
    await store.delete_session(SESSION)
    assert await store.webhooks_owed() == []
