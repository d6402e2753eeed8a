"""A webhook on loopback. `posts` has all that came, and `answer(post)` gives each its status."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio

from support.a2a import outline, unwrap
from support.listener_site import wait_until
from tercet.transports.http.exchange import Exchange
from tercet.transports.http.listener import open_listener
from tercet.transports.http.settings import ServerSettings


@dataclass
class Post:
    path: str
    headers: dict
    item: dict
    status: int | None = None


class Receiver:
    def __init__(self):
        self.posts = []

    async def answer(self, post):
        return 204

    def taken(self, path="/"):
        return outline(
            [post.item for post in self.posts if (post.path, post.status) == (path, 204)]
        )

    async def wait_for_the_end(self, path="/"):
        await until(
            lambda: any(word.endswith(("completed", "failed")) for word in self.taken(path))
        )
        return self.taken(path)

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            exchange = Exchange(scope, receive, send)
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            post = Post(exchange.path, headers, unwrap(json.loads(await exchange.body(1 << 20))))
            self.posts.append(post)
            post.status = await self.answer(post)
            await exchange.respond(post.status, headers=[(b"location", b"/elsewhere")])


async def until(condition):
    with trio.fail_after(30):
        await wait_until(condition)


@asynccontextmanager
async def open_receiver(**settings):
    receiver = Receiver()
    async with open_listener(receiver, ServerSettings(port=0, **settings)) as listener:
        receiver.url = listener.url
        yield receiver


async def send_with_webhook(client, text, config, *, blocking=True, **fields):
    if client.version == "1.0":
        configuration = {"taskPushNotificationConfig": config, "returnImmediately": not blocking}
    else:
        configuration = {"pushNotificationConfig": config, "blocking": blocking}
    message = client.message(text, **fields)
    return unwrap(await client.call("send", message=message, configuration=configuration))
