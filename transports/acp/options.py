"""The choices that an editor offers for a session: model, reasoning effort and permissions."""

from contextlib import suppress

from tercet.actors.agent.desk import Desk, Mode
from tercet.actors.model import ModelNotConfigured
from tercet.actors.storage.records import SessionKey, SessionOptions

from ..jsonrpc import INVALID_PARAMS, RpcError
from . import wire
from .backend import Backend

_MODES: dict[Mode, wire.Choice] = {
    "read-only": wire.Choice("read-only", "Read only", "Changes no file and runs no command."),
    "ask": wire.Choice("ask", "Ask", "Asks before each change and each command."),
    "accept-edits": wire.Choice("accept-edits", "Accept edits", "Asks only before commands."),
}
_USUAL_EFFORT = "high"


def first_mode(backend: Backend) -> Mode:
    return "ask" if backend.may_change else "read-only"


def modes(backend: Backend) -> list[Mode]:
    """Those that this editor may choose."""
    if backend.remote and not backend.may_change:
        return ["read-only"]
    return list(_MODES) if backend.approves else ["read-only", "ask"]


def model_names(backend: Backend, options: SessionOptions) -> list[str]:
    listed = [info.name for info in backend.models.listed()]
    return list(dict.fromkeys([*listed, options.model or backend.model]))


def efforts(backend: Backend, options: SessionOptions) -> tuple[str, ...]:
    with suppress(ModelNotConfigured):
        return backend.models.get(options.model).info.reasoning_efforts
    return ()


def effort(backend: Backend, options: SessionOptions) -> str | None:
    """The session's if its model has that, else the settings', else the usual, else the first."""
    offered = efforts(backend, options)
    wishes = (options.reasoning_effort, backend.reasoning_effort, _USUAL_EFFORT, *offered)
    return next((wish for wish in wishes if wish in offered), None)


async def choose(
    backend: Backend, key: SessionKey, desk: Desk, id: str | None, value: str
) -> SessionOptions:
    """The session's options, after setting one if `id` is given."""
    chosen = await backend.hub.configure(key, {})
    if id == "model" and value in model_names(backend, chosen):
        if value in [info.name for info in backend.models.listed()]:  # Else it is the current one.
            chosen = await backend.hub.configure(key, {"model": value})
    elif id == "reasoning_effort" and value in efforts(backend, chosen):
        chosen = await backend.hub.configure(key, {"reasoning_effort": value})
    elif id == "mode" and backend.has_tools and value in modes(backend):
        desk.mode = next(mode for mode in modes(backend) if mode == value)
    elif id is not None:
        problem = f"{value[:100]!r} is not a value of the option {id[:100]!r}"
        raise RpcError(INVALID_PARAMS, f"Invalid params: {problem}.")
    # What the editor shows must be what the model is sent.
    if (shown := effort(backend, chosen)) not in (None, chosen.reasoning_effort):
        chosen = await backend.hub.configure(key, {"reasoning_effort": shown})
    return chosen


def describe(backend: Backend, options: SessionOptions, mode: Mode) -> list[wire.Select]:
    groups: dict[str, wire.ChoiceGroup] = {}
    for name in model_names(backend, options):
        provider, _, model = name.partition("/")
        group = groups.setdefault(provider, wire.ChoiceGroup(provider, provider, []))
        group.options.append(wire.Choice(name, model or name))
    current = options.model or backend.model
    selects = [wire.Select("model", "Model", "model", current, list(groups.values()))]
    if (chosen := effort(backend, options)) is not None:
        choices = [wire.Choice(each, each.capitalize()) for each in efforts(backend, options)]
        selects.append(
            wire.Select("reasoning_effort", "Reasoning", "thought_level", chosen, choices)
        )
    if backend.has_tools:
        choices = [_MODES[each] for each in modes(backend)]
        selects.append(wire.Select("mode", "Permissions", "mode", mode, choices))
    return selects
