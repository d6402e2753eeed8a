"""Finds the agent or tool that `MODULE:FUNCTION` or `FILE.py:FUNCTION` names."""

import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from tercet.actors.agent.tool import Tool, tool
from tercet.runtime.settings_schema import SettingsError, nearest

_trusts_current_folder = True


def distrust_current_folder() -> None:
    """Look for no module there. It holds for the whole process, as `sys.path` does."""
    global _trusts_current_folder
    _trusts_current_folder = False


def load_agent(spec: str) -> Callable[..., Awaitable[Any]]:
    """Import and return the agent.

    A `spec` that leads to no async function raises `SettingsError`. What the user's module raises
    passes through, with the traceback that its author needs.
    """
    name = spec.rpartition(":")[2]
    agent = _find(spec, _is_async)
    if inspect.isasyncgenfunction(agent):
        raise _refusal(spec, f"`{name}` yields; an agent replies with `await turn.say(text)`")
    if not _is_async(agent):
        raise _refusal(spec, f"`{name}` is not an async function; write `async def {name}(turn)`")
    try:
        inspect.signature(agent, follow_wrapped=False).bind("turn")
    except TypeError:
        raise _refusal(spec, f"`{name}` must take one argument, the turn") from None
    checked: Callable[..., Awaitable[Any]] = agent
    return checked


def load_tool(spec: str) -> Tool:
    """Import a `Tool`, or a typed function to make one of."""
    found = _find(spec, lambda other: isinstance(other, Tool) or inspect.isfunction(other))
    try:
        return found if isinstance(found, Tool) else tool(found)
    except (TypeError, ValueError, NameError, AttributeError) as error:
        raise _refusal(spec, f"it cannot be a tool: {error}") from None


def _find(spec: str, is_candidate: Callable[[Any], bool]) -> Any:
    source, _, name = spec.rpartition(":")
    if not _is_dotted_name(name) or not (source.endswith(".py") or _is_dotted_name(source)):
        raise _refusal(spec, "write it as MODULE:FUNCTION or FILE.py:FUNCTION")
    module = _import_file(spec, source) if source.endswith(".py") else _import_module(spec, source)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            others = [other for other in dir(found) if is_candidate(getattr(found, other, None))]
            hint = _suggest(part, others, cutoff=0)
            raise _refusal(spec, f"{getattr(module, '__file__', source)} has no `{name}`{hint}")
        found = getattr(found, part)
    return found


def anchor_agent(spec: str, folder: Path) -> str:
    """Make the file in `spec`, if it names one, relative to `folder`."""
    source, _, name = spec.rpartition(":")
    return f"{folder / os.path.expanduser(source)}:{name}" if source.endswith(".py") else spec


def _import_file(spec: str, source: str) -> ModuleType:
    path = Path(os.path.expanduser(source)).absolute()
    if not os.path.isfile(path):
        hint = _suggest(path.name, (other.name for other in path.parent.glob("*.py")))
        raise _refusal(spec, f"there is no file {path}{hint}")
    _search_first(path.parent)

    # Under its own name where that is free, so that a sibling which imports it shares its state.
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec and module_spec.loader, "a .py file always has a loader"
    # Registered before it runs, because dataclasses and type hints look their module up.
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    try:
        module_spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_module(spec: str, name: str) -> ModuleType:
    if _trusts_current_folder:
        _search_first(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = error.name or ""
        if not f"{name}.".startswith(f"{missing}."):
            raise  # The module was found; something that it imports was not.
    package, dot, _ = missing.rpartition(".")
    folders = getattr(sys.modules.get(package), "__path__", []) if package else None
    hint = _suggest(missing, (found.name for found in pkgutil.iter_modules(folders, package + dot)))
    places = " or in the current folder" if _trusts_current_folder else " (a file is FILE.py:NAME)"
    raise _refusal(spec, f"no module `{missing}` is installed{places}{hint}")


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _is_async(candidate: Any) -> bool:
    """Whether it is an async function, a wrapper of one, or an object called like one."""
    return callable(candidate) and any(
        inspect.iscoroutinefunction(function)
        for function in (candidate, inspect.unwrap(candidate), type(candidate).__call__)
    )


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _suggest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    close = nearest(word, choices, cutoff)
    return f"; did you mean `{close}`?" if close else ""


def _refusal(spec: str, problem: str) -> SettingsError:
    return SettingsError(f"cannot load {spec!r}: {problem}")
