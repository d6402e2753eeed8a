"""From the settings to an agent function, with its workspace and tools."""

import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from tercet.actors.activity import Notice
from tercet.actors.agent import TOOL_SETS, Tool, Workspace, echo, llm_agent, tool, tool_agent
from tercet.actors.agent.prompting import readable_types
from tercet.actors.model import ModelInfo, ModelNotConfigured, Models
from tercet.actors.sessions.traits import Agent, traits_of
from tercet.actors.sessions.turn import Turn
from tercet.transports.a2a.tools import a2a_tools
from tercet.transports.mcp import open_mcp_servers

from .agent_loader import load_agent, load_tool
from .settings import Settings, SettingsError
from .settings_files import keys_file

log = logging.getLogger(__name__)

ToolLike = Tool | Callable[..., Any]


class Chosen(Struct, frozen=True):
    agent: Agent
    mode: str
    input_modes: Sequence[str]
    workspace: Workspace
    describe: Callable[[], Mapping[str, object]] = dict
    """What the operator's status page says of it."""


@asynccontextmanager
async def open_agent(
    settings: Settings,
    models: Models,
    own_agent: Agent | None,
    own_tools: Sequence[ToolLike],
    protected: Sequence[Path],
) -> AsyncIterator[Chosen]:
    workspace = _workspace(settings, protected)
    if own_agent is None and settings.agent is not None:
        own_agent = load_agent(settings.agent)
    if own_agent is not None or settings.mode == "echo":
        agent = own_agent or echo
        yield Chosen(agent, "custom" if own_agent else "echo", traits_of(agent).accepts, workspace)
        return
    if settings.mode == "llm":
        model = _default_model(models)
        agent = llm_agent(
            model=model,
            system_prompt=settings.system_prompt,
            reasoning_effort=settings.reasoning_effort,
            max_history=settings.max_history,
        )
        yield Chosen(agent, "llm", readable_types(model), workspace)
        return

    tools = _tools(settings, own_tools)
    async with open_mcp_servers(
        settings.mcp, environment=workspace.environment or {}, cwd=workspace.root
    ) as mcp:

        async def tools_for(turn: Turn) -> Sequence[Tool]:
            remote = await mcp.tools()
            for problem in mcp.problems():
                await turn.emit(Notice(problem))
            return [*tools, *remote]

        def describe() -> Mapping[str, object]:
            return {"tools": [each.name for each in tools], "mcp": mcp.status()}

        agent = tool_agent(
            tools_for,
            workspace,
            system_prompt=settings.system_prompt,
            reasoning_effort=settings.reasoning_effort,
            limits=settings.limits,
            approvals=settings.approvals,
        )
        yield Chosen(agent, "agent", readable_types(_default_model(models)), workspace, describe)


def _default_model(models: Models) -> ModelInfo | None:
    try:
        return models.get().info
    except ModelNotConfigured as error:
        log.warning("every task will fail until a model is set up", extra={"reason": str(error)})
        return None


def _tools(settings: Settings, own: Sequence[ToolLike]) -> list[Tool]:
    a2a = a2a_tools(settings.card.name, settings.a2a, settings.peers, settings.allow)
    sets = {**TOOL_SETS, "a2a": a2a}
    chosen = [name for name in sets if {name, "all"} & set(settings.tools)]
    tools = [
        *(each for name in chosen for each in sets[name]),
        *map(load_tool, settings.extra_tools),
        *(each if isinstance(each, Tool) else tool(each) for each in own),
    ]
    for name, count in Counter(each.name for each in tools).items():
        if count > 1:
            raise SettingsError(f"{count} tools are named `{name}`; rename yours")
    return tools


def _workspace(settings: Settings, protected: Sequence[Path]) -> Workspace:
    root = settings.workspace or Path.cwd()
    if not root.is_dir():
        raise SettingsError(f"workspace: {root} is not a folder")
    private = [*protected, *filter(None, (settings.state_dir, settings.server.tls_key))]
    private.append(keys_file())  # Even if it is not there yet: a sign-in may come at any time.
    return Workspace(root, protected=private, environment=_without_secrets(settings))


def _without_secrets(settings: Settings) -> dict[str, str]:
    """The environment for child processes, less whatever holds a secret under any name."""
    secrets = settings.secrets()
    long = [secret for secret in secrets if len(secret) > 8]
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TERCET_", "DEEPSEEK_API_KEY"))
        and value not in secrets
        and not any(secret in value for secret in long)
    }
