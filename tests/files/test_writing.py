import errno
import os
import random
import shutil
import subprocess

import pytest
import trio

from support.tool_context import RecordingContext
from tercet.actors.activity import FileChange
from tercet.actors.agent.tool import ToolError


async def edit(context, old, new, path="a.txt"):
    return await context.call("edit_file", path=path, old_text=old, new_text=new)


async def test_a_new_file_is_shown_and_approved_before_anything_exists(context, root):
    before = []
    context.while_approving = lambda: before.append(os.listdir(root))
    result = await context.call("write_file", path="new/a.txt", content="hi\n")
    path, diff = str(root / "new/a.txt"), "--- /dev/null\n+++ b/new/a.txt\n@@ -0,0 +1,1 @@\n+hi\n"
    assert before == [[]]
    assert context.descriptions == [("Write new/a.txt", (path,), FileChange(path, None, "hi\n"))]
    assert context.proposals == [{"path": path, "diff": diff}]
    assert result == f"Created new/a.txt.\n{diff}"
    assert (root / "new/a.txt").read_text() == "hi\n"


async def test_a_refusal_changes_nothing(context, put):
    def refuse():
        raise ToolError("no")

    file, context.while_approving = put("a.txt", "one"), refuse
    with pytest.raises(ToolError, match="no"):
        await edit(context, "one", "two")
    assert (file.read_text(), context.seen) == ("one", {})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\nd", b"a\nX\nY\nZ\nd"),
        (b"a\r\nb\r\nc\r\nd\r\n", b"a\r\nX\r\nY\r\nZ\r\nd\r\n"),
        (b"\n\na\r\nb\r\nc\r\nd\n\r", b"\n\na\r\nX\r\nY\r\nZ\r\nd\n\r"),
        (b"\r\n\r\na\r\nb\nc\nd\r\n", b"\r\n\r\na\r\nX\nY\nZ\nd\r\n"),
        (b"\xef\xbb\xbfb\nc\n", b"\xef\xbb\xbfX\nY\nZ\n"),
        (b"caf\xe9\nb\nc\n", b"caf\xe9\nX\nY\nZ\n"),
        ("\ufeffé\r\nb\r\nc".encode("utf-16-le"), "\ufeffé\r\nX\r\nY\r\nZ".encode("utf-16-le")),
        ("\ufeffé\nb\nc".encode("utf-16-be"), "\ufeffé\nX\nY\nZ".encode("utf-16-be")),
    ],
)
async def test_an_edit_keeps_endings_encoding_and_mode(context, put, before, after):
    file = put("a.txt", before)
    file.chmod(0o750)
    await edit(context, "b\nc", "X\nY\nZ")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o750)


async def test_a_rewrite_keeps_the_mark_and_each_line_its_ending(context, put):
    file = put("a.txt", "\ufeffa\r\nb\nc\r\n")
    await context.call("write_file", path="a.txt", content="new\na\nb\nc\n")
    assert file.read_bytes().decode() == "\ufeffnew\r\na\r\nb\nc\r\n"


@pytest.mark.parametrize(
    ("content", "old", "new", "message"),
    [
        (b"a\nb\na\n", "a", "x", "more than once, first at lines 1 and 3"),
        (b"aaa", "aa", "x", "more than once"),
        (b"a", "b", "x", "not in the file"),
        (b"a", "", "x", "Bad arguments"),
        (b"a\xe9", "a", "é", "only ASCII"),
        (b"a\0", "a", "x", "binary"),
        (b"a", "a", "\0", "plain text"),
        (b"\xff\xfea", "a", "x", "not valid utf-16"),
    ],
)
async def test_a_doubtful_edit_is_refused(context, put, content, old, new, message):
    file = put("a.txt", content)
    with pytest.raises(ToolError, match=message):
        await edit(context, old, new)
    assert (file.read_bytes(), context.proposals) == (content, [])


async def test_the_size_limit_holds_from_both_sides(context, put):
    put("a.txt", "a" + "-" * ((16 << 20) - 1))
    assert "Cut here" in await edit(context, "a", "b")
    with pytest.raises(ToolError, match="over the limit"):
        await edit(context, "b", "cc")


async def test_a_file_changed_since_it_was_read_must_be_read_again(context, put):
    file = put("a.txt", "one")
    await context.call("read_file", path="a.txt")
    await edit(context, "one", "two")
    await edit(context, "two", "three")
    put("a.txt", "three, and mine")
    with pytest.raises(ToolError, match="changed since you read it"):
        await context.call("write_file", path="./a.txt", content="four")
    await context.call("read_file", path="a.txt", end_line=1)
    await edit(context, "three", "four")
    assert file.read_text() == "four, and mine"


@pytest.mark.parametrize("meanwhile", ["edited", "created", "deleted", "relinked"])
async def test_only_the_approved_change_is_made(context, put, root, meanwhile):
    file, other = put("a.txt", "one"), put("b.txt", "one")
    if meanwhile == "created":
        file.unlink()

    def interfere():
        file.unlink(missing_ok=True)
        if meanwhile == "relinked":
            file.symlink_to(other)
        elif meanwhile != "deleted":
            file.write_text("theirs")

    context.while_approving = interfere
    with pytest.raises(ToolError, match="nothing was written"):
        await context.call("write_file", path="a.txt", content="mine")
    assert "mine" not in [path.read_text() for path in root.iterdir()]


async def test_agents_that_share_a_file_lose_no_edit(context, put):
    file, made = put("a.txt", "end"), []

    async def append(number):
        try:
            await edit(RecordingContext(context.workspace), "end", f"{number} end")
        except ToolError:
            return
        made.append(str(number))

    async with trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(append, number)
    assert made
    assert sorted(file.read_text().split()) == [*sorted(made), "end"]


async def test_a_link_stays_a_link(context, put, root):
    file = put("real.txt", "one")
    (root / "a.txt").symlink_to("real.txt")
    await edit(context, "one", "two")
    assert (root / "a.txt").is_symlink()
    assert (file.read_text(), context.proposals[0]["path"]) == ("two", str(file))


async def test_a_full_disk_leaves_the_old_file_and_no_litter(context, put, root, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = put("a.txt", "one")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ToolError, match="No space"):
        await edit(context, "one", "two")
    assert (file.read_text(), os.listdir(root)) == ("one", ["a.txt"])


async def test_no_change_needs_no_approval(context, put):
    put("a.txt", "one")
    assert "Nothing was written" in await edit(context, "one", "one")
    assert context.proposals == []


@pytest.mark.skipif(not shutil.which("git"), reason="applies diffs with git")
async def test_the_diff_is_the_change(context, put, root):
    choose = random.Random(2)
    for _ in range(60):
        old = [f"{choose.randrange(40)}\n" for _ in range(choose.randrange(50))]
        new = [choose.choice([line] * 8 + ["", line + "7\n", "\f\n"]) for line in old]
        old_text, new_text = "".join(old) + choose.choice(["", "a"]), "".join(new) + "b"
        file = put("a.txt", old_text)
        context.seen.clear()
        await context.call("write_file", path="a.txt", content=new_text)
        put("a.txt", old_text)
        diff = context.proposals[-1]["diff"].encode()
        subprocess.run(["git", "apply"], input=diff, cwd=root, check=True)
        assert file.read_text() == new_text


async def test_many_changes_to_a_big_file_give_a_minimal_diff(context, put):
    put("a.txt", "".join(f"keep {n}\n}}\nold {n}\n" for n in range(20_000)))
    content = "".join(f"keep {n}\n}}\nnew {n}\n" for n in range(20_000))
    await context.call("write_file", path="a.txt", content=content)
    assert context.proposals[0]["diff"].count("\n-") == 20_000
