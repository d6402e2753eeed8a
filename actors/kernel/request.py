"""A message that names its reply, and the reply itself."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar, dataclass_transform

import msgspec
import trio
from trio.lowlevel import Abort, enable_ki_protection, reschedule

if TYPE_CHECKING:
    from .cell import Cell

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
M_co = TypeVar("M_co", covariant=True)


class Asks(Protocol[M_co, R_co]):
    """Lets `ask` demand both "a message of this actor" and "a request answered by R"."""

    def _types(self) -> tuple[M_co, R_co]: ...


if TYPE_CHECKING:
    # As a struct, `Request` would have to be frozen or not, and type checkers would hold every
    # message to the same. msgspec lets each choose.
    @dataclass_transform(field_specifiers=(msgspec.field,))
    class Request(Generic[R]):
        def __init_subclass__(cls, **struct_options: Any) -> None: ...

        def _types(self) -> tuple[Self, R]: ...

else:

    class Request(msgspec.Struct, Generic[R]):
        """Subclass `Request[int]` to make a message whose `ask` returns an `int`."""


class Reply(Generic[R]):
    """The answer that an asker waits for. `Actor.defer` hands it over, to be given later.

    Only the first `resolve` or `fail` counts, and neither does anything once the asker has gone.
    """

    __slots__ = ("_asker", "_cell", "_deferred", "_error", "_message", "_value", "on_withdrawn")

    _value: R

    def __init__(self, cell: "Cell", message: object, asker: trio.lowlevel.Task | None) -> None:
        self._cell = cell
        self._message = message
        self._asker = asker
        self._deferred = False
        self._error: BaseException | None = None
        self.on_withdrawn: Callable[[], object] | None = None
        """Called if the asker is cancelled first, for the actor to forget the wait."""

    @property
    def awaited(self) -> bool:
        """Whether anyone is still waiting."""
        return self._asker is not None

    @enable_ki_protection
    def resolve(self, value: R) -> None:
        if (asker := self._asker) is not None:
            self._value = value
            self._asker = None
            reschedule(asker)
            if self._deferred:
                self._cell.forget(self)

    def fail(self, error: BaseException) -> None:
        if self._asker is not None:
            self._error = error
            self.resolve(None)  # type: ignore[arg-type]  # The asker raises and never reads it.

    def _withdraw(self, _raise_cancel: object) -> Abort:
        self._asker = None
        self._cell.withdraw(self)
        return Abort.SUCCEEDED
