import os
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import pytest

from support.acp import StreamingModel, open_editor
from support.acp_official import PACKAGES, Sdk
from tercet.actors.model import ModelInfo
from tercet.actors.testing import MemoryStore
from tercet.runtime import Settings, open_runtime


@pytest.fixture(scope="session")
def sdk():
    """None where it is not installed."""
    assert PACKAGES.is_dir() or not os.environ.get("CI"), "`make test` installs the ACP SDK"
    with Sdk() if PACKAGES.is_dir() else nullcontext() as sdk:
        yield sdk


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def attach(sdk, folder):
    """An editor at the other end of `serve`. All that it receives is checked afterwards."""

    @asynccontextmanager
    async def attach(serve, offers=()):
        async with open_editor(serve, folder) as editor:
            if offers is not None:
                await editor.initialize(offers)
            yield editor
        shapes = editor.check()
        assert sdk is None or sdk("check", shapes) == []

    return attach


@pytest.fixture
def edit(attach, folder):
    """`edit(*script, **settings)`: an editor with a session open, and its `model` and `runtime`."""

    @asynccontextmanager
    async def edit(
        *script, offers=(), agent=None, own_tools=(), models=None, store=None, sign_in=None, **more
    ):
        model = StreamingModel(*script, info=ModelInfo("test/scripted", 100_000, images=True))
        settings = {"tools": ["read", "plan", "team"], "shutdown_timeout": 0, **more}
        async with (
            open_runtime(
                Settings(workspace=folder, **settings),
                agent=agent,
                tools=own_tools,
                models=models or model,
                store=store or MemoryStore(),
                for_editor=True,
            ) as runtime,
            attach(partial(runtime.serve_acp, sign_in=sign_in), offers) as editor,
        ):
            editor.model, editor.runtime = model, runtime
            if offers is not None:
                await editor.new()
            yield editor

    return edit
