"""Tools: typed functions that a model can call."""

import inspect
import re
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_type_hints, overload

import msgspec
import trio
from msgspec import Struct

from ..activity import FileChange, ToolKind
from ..model import ToolSpec
from ..sessions.turn import Turn

if TYPE_CHECKING:
    from .files.workspace import Workspace

Arguments = dict[str, Any]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolError(Exception):
    """Raise this to tell the model, in your own words, why its call did not work."""


class ToolContext(Protocol):
    """One call of a tool. A tool gets it by having a parameter of this type."""

    @property
    def turn(self) -> Turn: ...

    @property
    def workspace(self) -> "Workspace": ...

    @property
    def seen(self) -> MutableMapping[str, str]:
        """For each file that the model has been shown, a digest of it then. Kept with the log."""

    async def describe(
        self, title: str, *, paths: tuple[str, ...] = (), change: FileChange | None = None
    ) -> None:
        """Tell followers what this call is about."""

    async def output(self, text: str) -> None:
        """Show followers the next piece of live output. The model sees only the result."""

    async def approve(
        self, *, command: str | None = None, path: str | None = None, diff: str | None = None
    ) -> None:
        """Return once the call may go ahead, or raise `ToolError`. See `Tool.approval`.

        Pass a shell `command`, or the resolved `path` of a file to change and its `diff`.
        """

    async def ask(self, question: str) -> str:
        """Pause the task for the caller's answer. The tool is then run again, and gets it here."""


class Tool(Struct, frozen=True, kw_only=True):
    spec: ToolSpec
    run: Callable[[ToolContext, Arguments], Awaitable[str]]
    kind: ToolKind = "other"
    repeatable: bool = False
    """Running it twice does no harm, so it runs again after a crash."""
    company: Literal["alone", "parallel", "together"] = "alone"
    """Whether it may overlap its neighbours in a step: never, up to a cap, or without one."""
    whole: bool = False
    """Its results are bounded already, and would be wrong if they were cut."""
    approval: Literal["never", "before", "inside"] = "never"
    """With "inside", the tool calls `approve` itself, and has no effect until that returns."""

    @property
    def name(self) -> str:
        return self.spec.name


Function = Callable[..., Any]


@overload
def tool(function: Function, /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    approval: bool | Literal["inside"] = False,
    kind: ToolKind = "other",
) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    approval: bool | Literal["inside"] = False,
    kind: ToolKind = "other",
) -> Tool | Callable[[Function], Tool]:
    """Make a tool of a function. Its docstring and annotations are what the model is told.

    A `read_only` tool runs beside others, and again after a crash. A function that is not async
    runs in a thread. A result that is not a `str` reaches the model as JSON.
    """

    def make(function: Function) -> Tool:
        spec, run = _adapt(function, name or function.__name__)
        return Tool(
            spec=spec,
            run=run,
            kind=kind,
            repeatable=read_only,
            company="parallel" if read_only else "alone",
            approval="inside" if approval == "inside" else "before" if approval else "never",
        )

    return make if function is None else make(function)


def _adapt(
    function: Function, name: str
) -> tuple[ToolSpec, Callable[[ToolContext, Arguments], Awaitable[str]]]:
    if not _NAME.fullmatch(name):
        raise ValueError(f"a tool's name is up to 64 letters, digits, `_` and `-`, not {name!r}")
    hints = get_type_hints(function, include_extras=True)
    wants_context: list[str] = []
    fields: list[Any] = []
    for parameter in inspect.signature(function).parameters.values():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if parameter.name not in hints or not by_name:
            raise TypeError(f"tool {name}: `{parameter}` must be a named parameter with a type")
        if hints[parameter.name] is ToolContext:
            wants_context.append(parameter.name)
        else:
            default = () if parameter.default is parameter.empty else (parameter.default,)
            fields.append((parameter.name, hints[parameter.name], *default))
    shape = msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)

    null_means_default = {
        field.name
        for field in msgspec.structs.fields(shape)
        if not (field.required or _takes_null(field.type))
    }

    async def run(context: ToolContext, arguments: Arguments) -> str:
        # Models write null for what they mean to leave out.
        arguments = {
            k: v for k, v in arguments.items() if v is not None or k not in null_means_default
        }
        try:
            # Not strict, because small models write numbers as strings.
            values = msgspec.structs.asdict(msgspec.convert(arguments, shape, strict=False))
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments: {error}.") from None
        call = partial(function, **values, **dict.fromkeys(wants_context, context))
        if inspect.iscoroutinefunction(function):
            result = await call()
        else:
            result = await trio.to_thread.run_sync(call)
        if result is None or isinstance(result, str):
            return result or ""
        return msgspec.json.encode(result).decode()

    return ToolSpec(name, inspect.getdoc(function) or "", schema_of(shape)), run


def _takes_null(kind: Any) -> bool:
    try:
        msgspec.convert(None, kind)
    except msgspec.ValidationError:
        return False
    return True


def schema_of(shape: type) -> dict[str, Any]:
    """With definitions written in place, since not every provider follows a `$ref`."""
    schema = msgspec.json.schema(shape)
    definitions, recursive = schema.pop("$defs"), set()

    def inline(node: Any, inside: frozenset[str]) -> Any:
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(node.get("$ref"), str):
            target = node["$ref"].rpartition("/")[2]
            if target in inside:
                recursive.add(target)
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            body = {key: value for key, value in definitions[target].items() if key != "title"}
            return inline(body, inside | {target}) | beside
        return {key: inline(value, inside) for key, value in node.items()}

    inlined: dict[str, Any] = inline(schema, frozenset())
    return inlined | ({"$defs": definitions} if recursive else {})
