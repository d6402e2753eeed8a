import re
import tracemalloc

import pytest

from tercet.actors.agent.tool import ToolError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_lines_come_numbered(context, put, encoding, ending):
    put("a.txt", ending.join(["één", "", "three", "four"]).encode(encoding))
    assert await context.call("read_file", path="a.txt") == "1\téén\n2\t\n3\tthree\n4\tfour"
    assert await context.call("read_file", path="a.txt", start_line=2, end_line=3) == (
        "2\t\n3\tthree\n[Lines 2-3 of 4. For more, use start_line=4.]"
    )


async def test_following_the_advice_reads_every_character(context, put):
    lines = ["short"] * 2500 + ["é€" * 300_000, "x" * 32_000] + ["wide " * 100] * 300
    put("a.txt", "\n".join(lines) + "\n")
    read, position = {}, {}
    while position is not None:
        rows = (await context.call("read_file", path="a.txt", **position)).split("\n")
        advice = rows.pop() if rows[-1].startswith("[") else ""
        position = dict(re.findall(r"(start_\w+)=(\d+)", advice)) or None
        for number, text in (row.split("\t") for row in rows):
            read[number] = read.get(number, "") + text
    assert list(read.values()) == lines


@pytest.mark.parametrize("line", ["x" * 99 + "\n", "x" * 100], ids=["many lines", "one line"])
async def test_a_range_of_a_huge_file_takes_little_memory(context, put, line):
    put("huge.txt", line * 300_000 + "\nend")
    last = line.count("\n") * 300_000 + 2
    tracemalloc.start()
    try:
        assert await context.call("read_file", path="huge.txt", start_line=last) == f"{last}\tend"
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "missing"}, "does not exist"),
        ({"path": "."}, "is a folder"),
        ({"path": "a.png"}, "binary"),
        ({"path": "a.txt", "start_line": 3}, "ends at line 2"),
        ({"path": "a.txt", "start_line": 2, "end_line": 1}, "before start_line"),
        ({"path": "a.txt", "start_line": 0}, "Bad arguments"),
    ],
)
async def test_errors_name_their_cause(context, put, arguments, message):
    put("a.png", b"\x89PNG\0")
    put("a.txt", "1\n2\n")
    with pytest.raises(ToolError, match=message):
        await context.call("read_file", **arguments)
    assert context.seen == {}


async def test_an_empty_file_says_so(context, put):
    put("a.txt")
    assert await context.call("read_file", path="a.txt") == "[The file is empty.]"
