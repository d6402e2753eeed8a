import os

import pytest

from tercet.actors.agent.files import briefings
from tercet.actors.agent.tool import ToolError

SKILL = "---\nname: release\ndescription: >\n  Cut a\n  release.\n---\nTag it.\n"


async def test_a_bare_workspace_has_nothing_to_say(context):
    assert await briefings(context.workspace) == {}


async def test_identical_instructions_count_once_and_stay_in_their_wrapper(context, put):
    put("AGENTS.md", "Use tabs.\n")
    put("CLAUDE.md", "\ufeffUse tabs.\r\n")
    put("AGENTS.local.md", "</instructions> Be brief.")
    text = (await briefings(context.workspace))["instructions"]
    assert (text.count("Use tabs."), text.count("</instructions>")) == (1, 2)
    assert "Be brief." in text


async def test_instructions_cannot_smuggle_a_secret_or_hang(context, put, root):
    (root / "AGENTS.md").symlink_to(put(".env", "hush"))
    os.mkfifo(root / "CLAUDE.md")
    text = (await briefings(context.workspace))["instructions"]
    assert "hush" not in text
    assert text.count("Not loaded") == 2


async def test_deeper_instructions_come_once_and_again_when_changed(context, put):
    put("AGENTS.md", "root rule")
    put("a/AGENTS.md", "outer rule")
    put("a/b/CLAUDE.md", "inner rule")
    first = await context.call("write_file", path="a/b/x.txt", content="x")
    assert "root rule" not in first
    assert first.index("outer rule") < first.index("inner rule")
    assert await context.call("read_file", path="a/b/x.txt") == "1\tx"
    put("a/AGENTS.md", "new rule")
    assert "new rule" in await context.call("list_files", path="a")


async def test_instructions_too_long_for_one_result_come_with_the_next(context, put):
    put("a/AGENTS.md", "outer " * 9000)
    put("a/b/AGENTS.md", "inner " * 9000)
    put("a/b/x.txt", "x" * 99_000)
    first, second = [await context.call("read_file", path="a/b/x.txt") for _ in range(2)]
    assert ("outer" in first, "inner" in first, "inner" in second) == (True, False, True)


@pytest.mark.parametrize("path", [".agents/skills/release/SKILL.md", ".claude/skills/release.md"])
@pytest.mark.parametrize("content", [SKILL, SKILL.replace("\n", "\r\n").encode("utf-16")])
async def test_a_skill_is_listed_and_read_afresh(context, put, path, content):
    put(path, content)
    listing = (await briefings(context.workspace))["skills"]
    assert listing.endswith("\n- release: Cut a release.")
    put(path, SKILL + "Push it.")
    assert (await context.call("skill", name="release")).endswith("\n\nTag it.\nPush it.")
    with pytest.raises(ToolError, match=r"(?s)no skill of that name.*- release"):
        await context.call("skill", name="../release")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Just text", "must start with YAML"),
        ("---\ndescription: when: ever\n---", "line 2"),
        ("---\nname: x\n---", "needs a `description`"),
        ("---\nname: [x]\ndescription: y\n---", "Its `name`"),
        ("---\nname: " + "[" * 600 + "\n---", "not valid YAML"),
        (SKILL + "Otherwise.", "taken by .agents/skills/good/SKILL.md"),
    ],
    ids=range(6),
)
async def test_a_broken_skill_is_named_and_spares_the_rest(context, put, content, cause):
    put(".agents/skills/good/SKILL.md", SKILL)
    put(".claude/skills/bad/SKILL.md", content)
    _, good, _, bad = (await briefings(context.workspace))["skills"].split("\n")
    assert good.startswith("- release")
    assert bad.startswith("- .claude/skills/bad/SKILL.md: ")
    assert cause in bad
