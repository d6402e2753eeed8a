import trio

from tercet.actors import ArtifactUpdate, StatusUpdate, Task


def text_from(events):
    text = ""
    for event in events:
        if isinstance(event, Task):
            text = event.text
        elif isinstance(event, ArtifactUpdate):
            text = text * event.append + event.artifact.text
    return text


async def collect(subscription, into=None, delay=0):
    into = [] if into is None else into
    async with subscription as events:
        async for event in events:
            into.append(event)
            await trio.sleep(delay)
    return into


async def test_every_follower_gets_the_same_events_and_a_slow_one_delays_nobody(
    runtime, autojump_clock
):
    await runtime.start("sleep 1", context_id="c")
    task = await runtime.start("chunks 2000", context_id="c")
    fast, slow = [], []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(collect, runtime.subscribe(task.id), slow, 1)
        await collect(runtime.subscribe(task.id), fast)
        assert trio.current_time() == 1
    assert fast == slow and len(fast) == 2004


async def test_joining_late_gives_a_snapshot_and_then_exactly_the_rest(runtime, autojump_clock):
    task = await runtime.start("drip 10")
    await trio.sleep(0.09)
    events = await collect(runtime.subscribe(task.id))
    assert events[0].text == "0 1 2 3 4 "
    assert text_from(events[:-2]) == text_from(events) == "0 1 2 3 4 5 6 7 8 9 "


async def test_a_follower_left_far_behind_catches_up_without_a_second_task(run, autojump_clock):
    async def churn(turn):
        for number in range(200):
            await turn.restate(str(number).ljust(500_000))

    async with run(churn) as runtime:
        events = await collect(runtime.stream(""), delay=1)
    assert len(events) < 200 and text_from(events).strip() == "199"
    assert [type(event) for event in events].count(Task) == 1
    assert events[-1].state == "completed"


async def test_a_stream_ends_at_a_pause_and_the_answer_opens_the_next(runtime, autojump_clock):
    first = await collect(runtime.stream("ask so?"))
    second = await collect(runtime.stream("status busy", task_id=first[0].id))
    assert [event.state for event in first] == ["submitted", "working", "input-required"]
    statuses = [(e.state, e.message and e.message.text) for e in second if type(e) is StatusUpdate]
    assert statuses == [("working", None), ("working", "busy"), ("completed", None)]


async def test_leaving_a_stream_leaves_the_task_running(runtime, autojump_clock):
    async with runtime.stream("sleep 5") as events:
        task = await anext(events)
    assert (await runtime.wait(task.id)).text == "slept"
