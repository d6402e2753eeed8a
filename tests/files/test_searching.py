import os
import random
import re
import shutil
import subprocess

import pytest
import trio

from tercet.actors.agent.files import searching
from tercet.actors.agent.tool import ToolError

PATTERNS = [
    *("*.log", "!keep.log", "build/", "!build/", "/build", "src/*", "src/**", "!src/a.py", "*"),
    *("!*/", "!*.py", "**/lib", "lib/*.py", "a.*", "src/**/a.py", "[ab].py", "# note", "!src/"),
    *("!lib", "[z-a]x", "x\\", "!", "src/**/", "[!a].*", "?.py  ", "[[:lower:]].log", "a[.py"),
]


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
async def test_the_listing_is_what_git_sees(context, put, root):
    for folder in ["", "build/", "src/", "src/build/", "src/lib/", "lib/"]:
        for name in ["a.py", "b.log", "keep.log"]:
            put(folder + name)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    command = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    choose = random.Random(1)
    for _ in range(150):
        rules = {
            name: choose.sample(PATTERNS, count)
            for name, count in [(".gitignore", 4), ("src/.gitignore", 2), (".git/info/exclude", 1)]
        }
        for name, lines in rules.items():
            put(name, "\n".join(lines))
        expected = subprocess.check_output(command, cwd=root, text=True).split()
        listed = (await context.call("list_files")).replace("No files found.", "").split()
        assert sorted(listed) == sorted(expected), rules


async def test_ignored_files_are_there_for_the_asking(context, put):
    put(".gitignore", "\ufeffbuild/\r\n*.log\r\n")
    for name in ["build/out.js", "src/a.log", "src/a.py"]:
        put(name)
    assert await context.call("list_files", path="src") == "src/a.py"
    assert await context.call("list_files", path="build") == "build/out.js"
    assert await context.call("list_files", path="src", include_ignored=True) == (
        "src/a.log\nsrc/a.py"
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"depth": 1}, "a.c link/ src/"),
        ({"glob": "*.{c,h}"}, "a.c src/b.h src/deep/c.c"),
        ({"glob": "src/**/*.c"}, "src/deep/c.c"),
        ({"glob": "src/*.c"}, "No files found."),
        ({"glob": "deep/*.c", "path": "src"}, "src/deep/c.c"),
    ],
)
async def test_a_listing_can_be_narrowed(context, put, root, arguments, expected):
    for name in ["a.c", "src/b.h", "src/deep/c.c"]:
        put(name)
    (root / "link").symlink_to(root)
    assert (await context.call("list_files", **arguments)).replace("\n", " ") == expected


async def test_grep_gives_each_matching_line_once(context, put):
    put("a.txt", "one one\r\n\r\nOne\r\n" + "filler\n" * 20_000 + "last one")
    put("b.txt", "één one\n".encode("utf-16"))
    put("c.bin", b"one\0")
    assert await context.call("grep", pattern="one$") == (
        "a.txt:1:one one\na.txt:20004:last one\nb.txt:1:één one"
    )
    assert await context.call("grep", pattern="^$") == "a.txt:2:"
    assert await context.call("grep", pattern=r"one\s+One") == "No matches."
    assert await context.call("grep", pattern="ÉÉN", ignore_case=True) == "b.txt:1:één one"
    assert await context.call("grep", pattern="x*", files_only=True) == "a.txt\nb.txt"


async def test_a_long_line_is_shown_around_its_match(context, put):
    put("a.js", "x" * 100_000 + "needle" + "y" * 100_000)
    assert re.fullmatch("a.js:1:…x{100}needley{194}…", await context.call("grep", pattern="needle"))


@pytest.mark.parametrize(
    ("tool", "arguments", "count"),
    [("list_files", {}, 1102), ("grep", {"pattern": "hit", "glob": "*.txt"}, 900)],
)
async def test_following_the_advice_finds_every_result(context, put, tool, arguments, count):
    for number in range(1100):
        put(f"many/{number}")
    put("a.txt", "hit\n" * 450)
    put("b.txt", ("hit " * 70 + "\n") * 450)
    rows = (await context.call(tool, **arguments)).split("\n")
    while advice := re.search(r"offset=(\d+)", rows[-1]):
        rows[-1:] = (await context.call(tool, **arguments, offset=advice[1])).split("\n")
    assert len(rows) == len(set(rows)) == count


async def test_patterns_that_would_backtrack_for_ever_just_finish(context, put):
    put(".gitignore", "*a" * 30 + "b")
    put("a" * 200, "a" * 50_000 + "!")
    assert await context.call("grep", pattern="^(a+)+$") == "No matches."
    assert await context.call("list_files", glob="*a" * 30 + "c") == "No files found."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pattern": "f("}, "Bad pattern: missing"),
        ({"pattern": "a(?=b)"}, "no lookaround"),
        ({"pattern": "(a{1000}){1000}"}, "Bad pattern"),
        ({"pattern": "a", "path": "missing"}, "does not exist"),
        ({"pattern": "a", "glob": "{a,b}" * 30}, "alternatives"),
        ({"pattern": "a", "glob": "!*.py"}, "cannot start"),
        ({"pattern": "a", "glob": "[z-a]"}, "malformed"),
    ],
)
async def test_a_bad_search_says_why(context, arguments, message):
    with pytest.raises(ToolError, match=message):
        await context.call("grep", **arguments)


async def test_a_search_that_runs_out_of_time_says_so(context, put, monkeypatch):
    put("a.txt", "hit")
    monkeypatch.setattr(searching, "MAX_SECONDS", -1)
    assert "ran out of time" in await context.call("grep", pattern="hit")


@pytest.mark.parametrize(("tool", "arguments"), [("grep", {"pattern": "y"}), ("read_file", {})])
async def test_a_cancel_stops_work_on_an_endless_file(context, put, tool, arguments):
    os.truncate(put("sparse.txt", "x\n" * 50_000), 1 << 40)
    with trio.move_on_after(0.1) as scope:
        await context.call(tool, path="sparse.txt", **arguments)
    assert scope.cancelled_caught
    with trio.fail_after(20):
        while trio.to_thread.current_default_thread_limiter().borrowed_tokens:
            await trio.sleep(0.01)
