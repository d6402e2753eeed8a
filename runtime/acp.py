"""`tercet acp`: a runtime for the editor that started this process."""

from collections.abc import Sequence
from pathlib import Path

import trio
from msgspec.structs import replace

from .acp_stdio import Stdio
from .assembly import open_runtime
from .settings import Settings


def serve_editor(settings: Settings, files: Sequence[Path]) -> None:
    trio.run(_serve, Stdio(), replace(settings, shutdown_timeout=0, turn_timeout=0), files)


async def _serve(stdio: Stdio, settings: Settings, files: Sequence[Path]) -> None:
    async with open_runtime(settings, for_editor=True, protected=files) as runtime:
        await runtime.serve_acp(stdio)
