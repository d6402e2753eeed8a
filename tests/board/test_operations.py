"""The four operations as JSON: the parameters, results and errors of the peer tools."""

import math

import msgspec
import pytest
import trio

from tercet.actors.board.operations import PEER_OPERATIONS
from tercet.actors.errors import InvalidRequest

START = "2027-01-15T08:00:00.000Z"
AT = {"topic": "t", "key": "k"}
OPERATIONS = {kind.verb: kind for kind in PEER_OPERATIONS}


@pytest.fixture
def peer(board):
    async def peer(verb, **parameters):
        result = await board.perform(OPERATIONS[verb].parse(parameters))
        return msgspec.json.decode(msgspec.json.encode(result))

    return peer


async def test_the_results_have_these_shapes(peer, autojump_clock):
    extras = {"version": 1, "author": "ann"}
    assert await peer("read", **AT) == {"found": False, **AT}
    assert await peer("publish", **AT, payload=[1]) == {
        "status": "published",
        **AT,
        "timestamp": START,
        **extras,
    }
    assert await peer("read", **AT) == {
        "found": True,
        **AT,
        "payload": [1],
        "published_at": START,
        "expires_at": "2027-01-15T09:00:00.000Z",
        **extras,
    }
    assert await peer("await", **AT) == {
        "status": "resolved",
        **AT,
        "payload": [1],
        "elapsed_ms": 0,
        **extras,
    }
    assert await peer("broadcast", sender="s", message="m", topic="t") == {
        "status": "broadcasted",
        "topic": "t",
        "timestamp": START,
        "cursor": 1,
    }
    assert await peer("read", topic="t") == {
        "topic": "t",
        "keys": [{"key": "k", "published_at": START, "type": "array", **extras}],
        "broadcasts": [
            {"sender": "s", "message": "m", "timestamp": START, "cursor": 1, "author": "ann"}
        ],
        "total": 1,
        "truncated": False,
        "cursor": 1,
        "missed": 0,
        "version": 2,
    }


async def test_an_unknown_topic_has_empty_lists(peer):
    empty = {"keys": [], "broadcasts": [], "total": 0, "truncated": False}
    assert (await peer("read", topic="t")).items() >= empty.items()


@pytest.mark.parametrize(
    ("given", "value", "kind"),
    [
        ({"payload": '{"a": 1}'}, '{"a": 1}', "string"),
        ({"payload": ""}, "", "string"),
        ({"payload": 0}, 0, "number"),
        ({"payload": -(2**70)}, -(2**70), "number"),
        ({"payload": False}, False, "boolean"),
        ({"payload": []}, [], "array"),
        ({"payload_json": ' {"a": [1.5]} '}, {"a": [1.5]}, "object"),
        ({"payload_json": "null"}, None, "null"),
    ],
)
async def test_only_payload_json_is_parsed(peer, given, value, kind):
    await peer("publish", **AT, **given)
    assert (await peer("read", **AT))["payload"] == value
    assert (await peer("await", **AT))["payload"] == value
    assert (await peer("read", topic="t"))["keys"][0]["type"] == kind


async def test_values_of_exactly_the_limit_are_taken(peer):
    text = '"é' * 87_381 + "x"  # A string counts as UTF-8, without JSON's escapes.
    await peer("publish", **AT, payload=text)
    assert (await peer("read", **AT))["payload"] == text
    await peer("publish", **AT, payload_json=f'[   "{"x" * 262_140}"   ]')
    await peer("broadcast", sender="", message="é" * 8192)


BAD_CALLS = [
    ("publish", AT, "exactly one of `payload`"),
    ("publish", {**AT, "payload": 1, "payload_json": "1"}, "exactly one of `payload`"),
    ("publish", {**AT, "payload_json": " "}, "not valid JSON"),
    ("publish", {**AT, "payload_json": "{'a': 1}"}, "not valid JSON"),
    ("publish", {**AT, "payload_json": "NaN"}, "not valid JSON"),
    ("publish", {**AT, "payload_json": '"\ud800"'}, "not valid JSON"),
    ("publish", {**AT, "payload_json": "[" * 100_000}, "not valid JSON"),
    ("publish", {**AT, "payload_json": "[" * 300 + "]" * 300}, "nested more than"),
    ("publish", {**AT, "payload_json": {}}, "payload_json"),
    ("publish", {**AT, "payload": "é" * 131_072 + "x"}, "262145 bytes"),
    ("publish", {**AT, "payload": ["x" * 262_141]}, "262145 bytes"),
    ("publish", {**AT, "payload": "\ud800"}, "cannot be stored"),
    ("publish", {**AT, "payload": object()}, "cannot be stored"),
    *(
        ("publish", {**AT, "payload": 1, "ttl_seconds": ttl}, "ttl_seconds")
        for ttl in (-1, math.inf, math.nan, "5", True, 10**400)
    ),
    ("publish", {**AT, "payload": 1, "extra": 1}, "unknown field `extra`"),
    ("publish", {**AT, "payload": 1, "delete": True}, "takes neither"),
    ("publish", {**AT, "key": None, "delete": True}, "`key` must be a string"),
    ("publish", {**AT, "delete": True, "all": True}, "`all` goes with"),
    ("publish", {"topic": "t", "payload": 1}, "`key` must be a string, not null"),
    ("publish", {"key": "k", "payload": 1}, "missing required field `topic`"),
    ("publish", {"topic": 7, "key": "k", "payload": 1}, "`topic` must be a string, not number"),
    ("publish", {"topic": "t", "key": " \n", "payload": 1}, "`key` must not be blank"),
    ("publish", {"topic": "t", "key": "k" * 1025, "payload": 1}, "limit of 1024"),
    ("publish", {"topic": "\ud800", "key": "k", "payload": 1}, "not valid Unicode"),
    ("read", {"topic": "t", "key": ["k"]}, "`key` must be a string, not array"),
    ("read", {"topic": "t", "key": ""}, "`key` must not be blank"),
    ("read", {"key": "k"}, "`topic` must be a string"),
    ("await", {"topic": {}, "key": "k"}, "`topic` must be a string, not object"),
    ("await", {"topic": "t"}, "exactly one of `key`"),
    ("await", {"topic": "t", "keys": []}, "1 to 100 keys"),
    ("await", {"topic": "t", "keys": ["k", 1]}, "`key` must be a string"),
    ("await", {**AT, "timeout_seconds": math.nan}, "timeout_seconds"),
    ("broadcast", {"message": "m"}, "missing required field `sender`"),
    ("broadcast", {"sender": "s", "message": 1}, "message"),
    ("broadcast", {"sender": "s", "message": "é" * 8192 + "x"}, "16385 bytes"),
    ("broadcast", {"sender": "s", "message": "m", "topic": " "}, "must not be blank"),
    ("broadcast", {"sender": "s", "message": "m", "topic": 0}, "must be a string"),
]


@pytest.mark.parametrize(("verb", "parameters", "reason"), BAD_CALLS)
async def test_a_bad_call_is_explained_and_stores_nothing(peer, verb, parameters, reason):
    with pytest.raises(InvalidRequest, match=reason):
        await peer(verb, **parameters)
    assert (await peer("read"))["topics"] == []


@pytest.mark.parametrize(
    ("given", "waited_ms"),
    [
        ({}, 60_000),
        ({"timeout_ms": 1500}, 1500),
        ({"timeout_ms": -5}, 1000),
        ({"timeout_ms": 10**400}, 180_000),
        ({"timeout_ms": "2000"}, 60_000),
        ({"timeout_ms": True}, 60_000),
        ({"timeout_ms": math.nan}, 60_000),
        ({"timeout_seconds": 0}, 0),
        ({"timeout_seconds": 900}, 900_000),
    ],
)
async def test_a_timeout_is_clamped_and_is_an_ordinary_result(
    peer, given, waited_ms, autojump_clock
):
    result = await peer("await", **AT, **given)
    assert result == {"status": "timed_out", **AT, "waited_ms": waited_ms}


async def test_a_ttl_of_zero_wakes_those_waiting_and_leaves_nothing(peer, begin, autojump_clock):
    await peer("publish", **AT, payload="old")
    waiting = await begin(peer("await", **AT, after_version=1))
    await trio.sleep(2)
    await peer("publish", **AT, payload="now", ttl_seconds=0)
    assert not (await peer("read", **AT))["found"]
    assert waiting.outcome.items() >= {"payload": "now", "elapsed_ms": 2000}.items()


async def test_a_ttl_has_no_ceiling(peer, autojump_clock):
    await peer("publish", **AT, payload=1, ttl_seconds=1e308)
    assert (await peer("read", **AT))["found"]


async def test_a_listing_has_the_200_oldest_keys_and_a_rewrite_makes_a_key_the_newest(peer):
    for number in [*range(202), 0]:
        await peer("publish", topic="t", key=str(number), payload=1)
    first = await peer("read", topic="t")
    assert [each["key"] for each in first["keys"]] == [str(n) for n in range(1, 201)]
    assert (first["total"], first["truncated"]) == (202, True)
    rest = await peer("read", topic="t", after_version=first["keys"][-1]["version"])
    assert ([each["key"] for each in rest["keys"]], rest["truncated"]) == (["201", "0"], False)


async def test_broadcasts_go_to_general_which_keeps_the_latest_50_for_ever(peer, autojump_clock):
    await peer("broadcast", sender="", message="")
    for number in range(50):
        await peer("broadcast", sender="s", message=str(number), topic="")
    await trio.sleep(4000)
    listing = await peer("read", topic="general")
    assert [each["message"] for each in listing["broadcasts"]] == [str(n) for n in range(50)]


async def test_names_are_compared_untrimmed_and_as_a_pair(peer):
    places = [("a:b", "c"), ("a", "b:c"), ("a\0b", "c"), ("a", "b\0c"), ("a", "c"), ("a ", "c")]
    for topic, key in places:
        await peer("publish", topic=topic, key=key, payload=[topic, key])
    for topic, key in places:
        assert (await peer("read", topic=topic, key=key))["payload"] == [topic, key]
