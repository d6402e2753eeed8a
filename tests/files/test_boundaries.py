import os

import pytest

from tercet.actors.agent.tool import ToolError

HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"
KEY = f"{HEADER}\n{'Ab3/' * 16}\n"


async def assert_refused(context, path, why):
    for tool, arguments in [
        ("read_file", {}),
        ("grep", {"pattern": "."}),
        ("write_file", {"content": "x"}),
        ("edit_file", {"old_text": "hush", "new_text": "x"}),
    ]:
        with pytest.raises(ToolError, match=why):
            await context.call(tool, path=path, **arguments)
    assert context.proposals == []


@pytest.mark.parametrize(
    "name",
    [
        *(".env", ".ENV", "app/.env.local", "prod.env", ".envrc", "id_ed25519", "tls/site.key"),
        *("tercet.toml", "app/Tercet.toml", "conf/mine.toml", "state/tercet.db"),
    ],
)
async def test_secrets_are_out_of_reach_by_name_and_by_link(context, put, root, name):
    (root / "alias.txt").symlink_to(put(name, "hush"))
    await assert_refused(context, name, "off limits")
    await assert_refused(context, "alias.txt", "off limits")
    assert await context.call("grep", pattern="hush", include_ignored=True) == "No matches."
    assert await context.call("list_files", include_ignored=True) == "No files found."


@pytest.mark.parametrize(
    "content",
    [
        KEY.encode(),
        KEY.encode("utf-16"),
        KEY.replace("\n", "\\n").encode(),
        f"{HEADER}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{'Ab3/' * 16}".encode(),
        b"\n" * (65536 - 20) + KEY.encode(),
    ],
    ids=["pem", "utf-16", "json", "encrypted", "across blocks"],
)
async def test_a_private_key_is_known_by_its_content(context, put, content):
    put("notes.txt", content)
    await assert_refused(context, "notes.txt", "private key")
    assert await context.call("grep", pattern="Ab3") == "No matches."


async def test_a_private_key_is_not_written(context, root):
    with pytest.raises(ToolError, match="private key"):
        await context.call("write_file", path="notes.txt", content=KEY)
    assert os.listdir(root) == []


@pytest.mark.parametrize(
    "name", [".env.example", "sample.env", "id_rsa.pub", "env.py", "statement.txt", "cert.pem"]
)
async def test_look_alikes_are_readable(context, put, name):
    put(name, f'HEADER = "{HEADER}"')
    assert HEADER in await context.call("read_file", path=name)


async def test_no_path_leads_out_of_the_workspace(context, root):
    outside = root.with_name("project-2")
    outside.mkdir()
    (outside / "a.txt").write_text("hush")
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "a.txt")
    (root / "dangling").symlink_to(outside / "new.txt")
    (root / "loop").symlink_to("loop")
    for path in ["../project-2/a.txt", str(outside / "a.txt"), "folder/a.txt", "file", "dangling"]:
        await assert_refused(context, path, "outside the workspace")
    await assert_refused(context, "loop/../folder/a.txt", "loop|outside")
    assert await context.call("grep", pattern="hush") == "No matches."
    assert await context.call("list_files") == "No files found."


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "x" * 300, "x/" * 3000], ids=range(4))
async def test_an_impossible_path_is_a_tool_error(context, path):
    await assert_refused(context, path, "too long")


@pytest.mark.parametrize(
    "path", [".git/hooks/pre-commit", "lib/.GIT/config", "lib/.git", "hooks/x"]
)
async def test_nothing_of_git_is_written(context, put, root, path):
    (root / "hooks").symlink_to(put(".git/hooks/sample").parent)
    with pytest.raises(ToolError, match="git's own"):
        await context.call("write_file", path=path, content="x")


async def test_a_fifo_hangs_no_tool(context, root):
    for name in ["pipe", ".gitignore"]:
        os.mkfifo(root / name)
    await assert_refused(context, "pipe", "Not a regular file")
    assert await context.call("grep", pattern="x") == "No matches."


async def test_a_narrower_workspace_has_no_more_rights(context, put):
    for name in ["conf/mine.toml", "conf/a.txt", "conf/a.log", "state/x", ".git/x", "top.txt"]:
        put(name, "hush")
    put(".gitignore", "*.log")
    whole = context.workspace
    for folder in ["..", "state", ".git", "top.txt", "missing"]:
        with pytest.raises(ToolError):
            whole.within(folder)
    context.workspace = whole.within("conf")
    assert context.workspace.environment == whole.environment
    assert await context.call("list_files") == "a.txt"
    await assert_refused(context, "mine.toml", "off limits")
    await assert_refused(context, "../top.txt", "outside")
