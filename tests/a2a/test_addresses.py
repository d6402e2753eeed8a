"""Where webhooks may lead. Addresses are only shown to the checks, or are the test's own server."""

import socket

import httpx2
import pytest
import trio
import trustme
from hypothesis import given
from hypothesis import strategies as st

from support.webhook import open_receiver
from tercet.actors import StatusUpdate, Task, TaskState
from tercet.actors.courier import NotDelivered
from tercet.actors.errors import InvalidRequest
from tercet.actors.storage.records import Webhook
from tercet.transports.a2a import push
from tercet.transports.a2a.push import Pusher
from tercet.transports.allowlist import Address, AllowList

NOT_PUBLIC = """
    localhost LOCALHOST. a.localhost intranet printer.local db.internal 127.0.0.1 127.9.9.9 0.0.0.0
    10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 240.0.0.1
    2130706433 0x7f.1 0x7f000001 127.1 [::] [::1] [fe80::1] [fc00::1] [fec0::1] [ff02::1]
    [::ffff:127.0.0.1] [::ffff:a00:1] [::127.0.0.1] [64:ff9b::a00:1] [2002:7f00:1::] [2001::1]
"""
MALFORMED = """
    example.com ftp://example.com file:///etc http:// http://a@example.com http://example.com:99999
    http://*.example.com http://exämple.com http://[8.8.8.8] http://[a.b] http://0177.0.0.1
    http://example.com\\@localhost http://[fe80::1%25lo] http://example.com/a/../b
"""
TASK = Task("t", "c", StatusUpdate(TaskState.WORKING, 1.0), (), ())


def test_registration_takes_only_public_addresses():
    check = Pusher(AllowList([])).check
    for host in "example.com", "A.example.com.:8443", "8.8.8.8", "172.32.0.1", "[2606:4700::1]":
        check(f"https://{host}/hook?a=b")
    for host in NOT_PUBLIC.split():
        with pytest.raises(InvalidRequest, match="not a public address"):
            check(f"http://{host}/hook")
    for url in *MALFORMED.split(), "http://example.com/\r\nX: y", "":
        with pytest.raises(InvalidRequest, match="cannot be used"):
            check(url)


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("*", "https://a.test:1/x", "ftp://a.test"),
        ("*:7310", "http://a.test:7310", "http://a.test"),
        ("*.a.test", "http://a.test https://B.c.a.test:1", "http://xa.test http://a.test.x"),
        ("a.test", "http://a.test.:1/x", "http://b.a.test http://a.test@b.test"),
        ("[::1]:80", "http://[0:0::1]", "https://[::1]"),
        (
            "https://a.test/in",
            "https://a.test:443/in https://a.test/in/x?y",
            "http://a.test/in https://a.test:1/in https://a.test/inner https://a.test/in/%2e%2e/x",
        ),
    ],
)
def test_a_pattern_compares_scheme_host_port_and_whole_segments(pattern, allowed, refused):
    allows = AllowList([pattern]).allows
    assert all(map(allows, allowed.split())) and not any(map(allows, refused.split()))


@pytest.mark.parametrize("pattern", ["", "a*.test", "*.*.test", "ftp://a.test", "a.test:x"])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match="a pattern is"):
        AllowList([pattern])


@given(st.from_regex(r"https?://[a-fxn0-9_.:@\\\[\]-]{1,12}([/?#].{0,8})?", fullmatch=True))
def test_a_url_that_passes_is_read_alike_by_the_http_client(url):
    try:
        address = Address.parse(url)
    except ValueError:
        return
    theirs = httpx2.URL(url)
    assert Address.parse(f"{theirs.scheme}://{theirs.netloc.decode()}")[:3] == address[:3]


class Resolver(trio.abc.HostnameResolver):
    """Every name is at 127.0.0.1, though one that starts with `slow` is never found."""

    def __init__(self):
        self.asked = []
        trio.socket.set_custom_hostname_resolver(self)

    async def getaddrinfo(self, host, port, *_):
        self.asked.append(host)
        if host.startswith(b"slow"):
            await trio.sleep_forever()
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


def named(receiver, name):
    return Webhook("w", receiver.url.replace("127.0.0.1", name), "1.0")


async def test_a_public_name_for_a_private_address_is_not_dialled_unless_allowed():
    async with open_receiver() as hook:
        Resolver()
        webhook, pusher = named(hook, "hook.test"), Pusher(AllowList(["other.test"]))
        pusher.check(webhook.url)
        with pytest.raises(NotDelivered, match="not at a public address"):
            await pusher.deliver(webhook, TASK)
        assert hook.posts == []
        await Pusher(AllowList(["*.test"])).deliver(webhook, TASK)
        assert hook.taken() == ["working"]


async def test_the_address_that_was_checked_is_dialled_with_no_second_lookup(monkeypatch):
    checked = []
    monkeypatch.setattr(push, "is_public", lambda ip: checked.append(ip) or True)
    async with open_receiver() as hook, open_receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        resolver, webhook = Resolver(), named(hook, "hook.test")
        await Pusher(AllowList([])).deliver(webhook, TASK)
        assert (checked, resolver.asked, proxy.posts) == (["127.0.0.1"], [b"hook.test"], [])
        assert hook.posts[0].headers["host"] == webhook.url.removeprefix("http://")


async def test_a_name_that_never_resolves_takes_one_lookup_and_holds_up_no_other():
    async with open_receiver() as hook, trio.open_nursery() as nursery:
        resolver, pusher = Resolver(), Pusher(AllowList(["*.test"]))
        for _ in range(50):
            nursery.start_soon(pusher.deliver, named(hook, "slow.test"), TASK)
        await trio.testing.wait_all_tasks_blocked()
        await pusher.deliver(named(hook, "hook.test"), TASK)
        assert resolver.asked == [b"slow.test", b"hook.test"]
        nursery.cancel_scope.cancel()


async def test_a_certificate_must_be_for_the_name_in_the_url(tmp_path, monkeypatch):
    authority, pem = trustme.CA(), tmp_path / "hook.pem"
    authority.issue_cert("hook.test").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with open_receiver(tls_cert=pem, tls_key=pem) as hook:
        Resolver()
        pusher = Pusher(AllowList(["*.test"]))
        with pytest.raises(NotDelivered, match="could not be reached"):
            await pusher.deliver(named(hook, "other.test"), TASK)
        await pusher.deliver(named(hook, "hook.test"), TASK)
        assert hook.taken() == ["working"]
