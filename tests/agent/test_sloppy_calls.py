"""Calls as models really write them."""

import pytest

from tercet.actors.activity import ToolUpdate
from tercet.actors.testing import ScriptedModel, call, collect

UNATTENDED = {"tools": ["all"], "approvals": {"allow": ["*"]}}


@pytest.mark.parametrize(
    "sloppy",
    [
        call("shell", command="echo hi", timeout_seconds=None),
        call("list_files", path=None),
        call("peer_publish", topic="t", key="k", payload=1, delete=None, ttl_seconds=None),
        call("peer_read", topic="t", after_version=None),
        call("peer_await", topic="t", key="k", timeout_seconds=0, mode=None, keys=[], publisher=""),
    ],
    ids=lambda sloppy: sloppy.name,
)
async def test_an_empty_optional_parameter_counts_as_left_out(run, sloppy):
    async with run(ScriptedModel(sloppy, "OK"), **UNATTENDED) as runtime:
        events = await collect(runtime.stream("Go"))
    assert [e.status for e in events if isinstance(e, ToolUpdate)][-1] == "completed"


async def test_null_stays_null_where_a_tool_takes_it(run):
    async def limit(most: int | None = 5) -> str:
        return repr(most)

    model = ScriptedModel(call("limit", most=None), "OK")
    async with run(model, limit) as runtime:
        await runtime.send("Go")
    assert model.results == ["None"]


@pytest.mark.parametrize("path", ["~/x", "d/"])
async def test_a_path_that_means_something_else_makes_no_file(run, tmp_path, path):
    model = ScriptedModel(call("write_file", path=path, content="x"), "OK")
    async with run(model, **UNATTENDED) as runtime:
        await runtime.send("Go")
    assert model.results[0].startswith("Error") and list(tmp_path.iterdir()) == []


async def test_writing_back_what_was_read_does_not_destroy_a_secret(run, tmp_path):
    (tmp_path / "c.py").write_text('KEY="s3cret-token"\nx=1\n')
    model = ScriptedModel(
        call("write_file", path="c.py", content='KEY="[hidden]"\nx=2\n'),
        call("edit_file", path="c.py", old_text="x=1", new_text="x=3"),
        "OK",
    )
    async with run(model, server={"token": "s3cret-token"}, **UNATTENDED) as runtime:
        events = await collect(runtime.stream("Go"))
    assert "would destroy it" in model.results[0] and "s3cret" not in repr(events)
    assert (tmp_path / "c.py").read_text() == 'KEY="s3cret-token"\nx=3\n'
