from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet.transports.sse import EventReader, EventTooLarge, ServerEvent

LINES = [
    *("\ufeffdata: 你好", ""),
    *(": comment", "retry: 5", ""),
    *("id: 7", "event: update", "data:one", "data", "data:  two", ""),
    *("id: bad\0", "data: a\x0bb\u2028c", ""),
    "data: never finished",
]
EVENTS = [
    ServerEvent("你好".encode()),
    ServerEvent(b"one\n\n two", "7", "update"),
    ServerEvent("a\x0bb\u2028c".encode(), "7"),
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 150), max_size=80))
def test_events_are_the_same_however_the_bytes_are_cut(newline, cuts):
    stream = "".join(line + newline for line in LINES).encode()
    edges = [0, *sorted(cuts), None]
    reader = EventReader()
    pieces = [stream[start:end] for start, end in pairwise(edges)]
    assert [event for piece in pieces for event in reader.feed(piece)] == EVENTS


@pytest.mark.parametrize("piece", [b"x", b": x", b"data\n", b"garbage\n\n"])
def test_a_stream_that_never_completes_an_event_is_refused(piece):
    reader = EventReader(max_event_bytes=100)
    with pytest.raises(EventTooLarge):
        for _ in range(101):
            reader.feed(piece)


def test_comments_and_finished_events_do_not_count_towards_the_limit():
    reader = EventReader(max_event_bytes=100)
    assert len(reader.feed(b": keep-alive\n\n" * 100 + b"data: x\n\n" * 100)) == 100
