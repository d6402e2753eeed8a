"""Push notifications over HTTP. Every webhook here is a server of the test's own, on loopback."""

import logging

import pytest
import trio

from support.a2a import RpcFailure, reply
from support.webhook import open_receiver, send_with_webhook, until

LOCAL = ["127.0.0.1"]
SECRETS = {
    "token": "hush-token",
    "authentication": {"scheme": "Basic", "schemes": ["Basic"], "credentials": "hush-key"},
}


class Configs:
    """A task's push configs, in the shapes of the client's version."""

    def __init__(self, client, task_id):
        self._client, self._task_id, self._new = client, task_id, client.version == "1.0"

    async def set(self, **config):
        if self._new:
            return await self._call("Create", taskId=self._task_id, **config)
        return await self._call("set", taskId=self._task_id, pushNotificationConfig=config)

    async def get(self, id):
        return await self._call("Get", **self._naming(id))

    async def delete(self, id):
        return await self._call("Delete", **self._naming(id))

    async def list(self):
        found = await self._call("List", **self._naming(None))
        return found["configs"] if self._new else found

    def _naming(self, id):
        if self._new:
            return {"taskId": self._task_id, "id": id}
        return {"id": self._task_id, "pushNotificationConfigId": id}

    async def _call(self, verb, **params):
        new = f"{verb}TaskPushNotificationConfig{'s' * (verb == 'List')}"
        method = new if self._new else f"tasks/pushNotificationConfig/{verb.lower()}"
        return await self._client.call(method, **params)


async def code_of(call):
    with pytest.raises(RpcFailure) as caught:
        await call
    assert "hush" not in str(caught.value)
    return caught.value.code


@pytest.fixture
async def hook():
    async with open_receiver() as receiver:
        yield receiver


@pytest.fixture
async def client(site, version):
    async with site(version=version, allow=LOCAL) as client:
        yield client


async def test_each_change_is_posted_in_order_with_the_credentials(client, hook):
    task = await send_with_webhook(client, "status Busy", {"url": hook.url, **SECRETS})
    seen = await hook.wait_for_the_end()
    headers, last = hook.posts[-1].headers, hook.posts[-1].item
    if client.version == "1.0":
        assert seen == ["working", "working", "=done.", "completed"]
        assert (headers["content-type"], last["taskId"]) == ("application/a2a+json", task["id"])
    else:
        assert seen == ["task working", "task working", "task completed"]
        assert (headers["content-type"], last) == ("application/json", task)
    assert headers["authorization"] == "Basic hush-key"
    assert headers["x-a2a-notification-token"] == "hush-token"


async def test_a_config_sent_with_every_message_is_one_config(client, hook):
    config = {"url": hook.url}
    task = await send_with_webhook(client, "ask One?", config)
    for text in *["ask More?"] * 11, "Done":
        await send_with_webhook(client, text, config, taskId=task["id"])
    seen = await hook.wait_for_the_end()
    assert sum(word.endswith("input-required") for word in seen) == 12
    assert len(await Configs(client, task["id"]).list()) == 1


async def test_a_config_added_later_hears_the_rest_and_a_deleted_one_nothing(client, hook):
    task = await client.send("ask Where?")
    configs = Configs(client, task["id"])
    for name in "gone", "kept":
        await configs.set(id=name, url=f"{hook.url}/{name}")
    await configs.delete("gone")
    await client.send("Here", taskId=task["id"])
    assert (await hook.wait_for_the_end("/kept"))[0].endswith("submitted")
    assert {post.path for post in hook.posts} == {"/kept"}


async def test_configs_are_read_back_replaced_limited_and_deleted(client, hook):
    task_id = (await client.send("hi"))["id"]
    configs = Configs(client, task_id)
    await configs.set(id="a", url=f"{hook.url}/old")
    made = await configs.set(id="a", url=hook.url, **SECRETS)
    other = "schemes" if client.version == "1.0" else "scheme"
    auth = {key: value for key, value in SECRETS["authentication"].items() if key != other}
    config = {"id": "a", "url": hook.url, "token": "hush-token", "authentication": auth}
    shape = config if client.version == "1.0" else {"pushNotificationConfig": config}
    assert made == {"taskId": task_id, **shape} == await configs.get("a")
    assert await configs.list() == [made]
    for number in range(9):
        await configs.set(id=str(number), url=hook.url)
    assert await code_of(configs.set(id="eleventh", url=hook.url)) == -32602
    assert not await configs.delete("a") and not await configs.delete("a")
    assert await code_of(configs.get("a")) == -32001
    assert len(await configs.list()) == 9


async def test_configs_belong_to_the_caller_of_their_task(site, version, hook):
    tokens = {"tokens": {"ada": "token-ada", "bob": "token-bob"}}
    async with site(tokens, version=version, allow=LOCAL) as client:
        for text in "hi", "ask Where?":
            task = await client.holding("token-ada").send(text)
            ada, bob = (Configs(client.holding(f"token-{n}"), task["id"]) for n in ("ada", "bob"))
            made = await ada.set(id="a", url=hook.url)
            for call in bob.get("a"), bob.list(), bob.delete("a"), bob.set(url=hook.url):
                assert await code_of(call) == -32001
            assert await ada.list() == [made]


async def test_a_bad_config_is_refused_before_there_is_a_task(client, hook):
    for config in (
        {"id": "no url"},
        {"url": 7},
        {"url": hook.url.replace("//", "//me:hush@")},
        {"url": hook.url.replace("127.0.0.1", "localhost")},
        {"url": hook.url, "token": "hush\r\nX: y"},
        {"url": hook.url, "authentication": {"scheme": "a b", "credentials": "hush"}},
        {"url": hook.url, "authentication": {"credentials": "hush\n"}},
    ):
        assert await code_of(send_with_webhook(client, "hi", config)) == -32602
    assert (await client.call("list"))["tasks"] == hook.posts == []


async def test_by_default_a_local_webhook_is_refused(site, version, hook):
    async with site(version=version) as client:
        configs = Configs(client, (await client.send("ask Where?"))["id"])
        for call in configs.set(url=hook.url), send_with_webhook(client, "hi", {"url": hook.url}):
            with pytest.raises(RpcFailure, match=r"not a public address.*`allow`"):
                await call


async def test_push_can_be_turned_off(site, version, hook):
    async with site(version=version, allow=LOCAL, a2a={"push": False}) as client:
        card = (await client.http.get("/.well-known/agent-card.json")).json()
        assert card["capabilities"]["pushNotifications"] is False
        configs = Configs(client, (await client.send("hi"))["id"])
        calls = configs.set(url=hook.url), configs.get("a"), configs.list(), configs.delete("a")
        for call in *calls, send_with_webhook(client, "hi", {"id": "no url"}):
            assert await code_of(call) == -32003


async def test_a_webhook_that_never_answers_holds_up_nothing_else(site, hook):
    async def hang(post):
        await trio.sleep_forever()

    async with open_receiver() as dead, site(allow=LOCAL) as client:
        dead.answer = hang
        for _ in range(20):
            task = await send_with_webhook(client, "ask Where?", {"url": dead.url})
        await until(lambda: len(dead.posts) == 16)
        config = {"id": "live", "url": hook.url}
        assert reply(await send_with_webhook(client, "Here", config, taskId=task["id"])) == "Here"
        assert await hook.wait_for_the_end() == ["submitted", "working", "=Here.", "completed"]
        assert len(dead.posts) == 16


async def test_a_redirect_is_a_failure_which_is_retried_and_logs_no_secret(site, hook, caplog):
    async def redirect_once(post):
        return 307 if len(hook.posts) == 1 else 204

    caplog.set_level(logging.DEBUG)
    hook.answer = redirect_once
    async with site(allow=LOCAL) as client:
        await send_with_webhook(client, "hi", {"url": f"{hook.url}/?key=hush", **SECRETS})
        assert await hook.wait_for_the_end() == ["working", "=hi.", "completed"]
    assert {post.path for post in hook.posts} == {"/"}
    logged = str([vars(record) for record in caplog.records])
    assert "127.0.0.1 answered HTTP 307" in logged and "hush" not in logged
