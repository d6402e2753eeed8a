"""What an agent needs of a language model. Provider clients implement it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import astuple


class ModelInfo(Struct, frozen=True):
    name: str
    """`PROVIDER/MODEL`."""
    context_window: int | None = None
    reasoning_efforts: tuple[str, ...] = ()
    images: bool = False


class Image(Struct, frozen=True, gc=False):
    content: bytes
    media_type: str


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so perhaps not valid JSON."""


class UserMessage(Struct, frozen=True, gc=False):
    text: str
    images: tuple[Image, ...] = ()


class AssistantMessage(Struct, frozen=True, gc=False):
    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class ToolMessage(Struct, frozen=True, gc=False):
    call_id: str
    text: str


ChatMessage = UserMessage | AssistantMessage | ToolMessage


class Prompt(Struct, frozen=True):
    messages: Sequence[ChatMessage]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    reasoning_effort: str | None = None
    max_tokens: int | None = None


class Usage(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The share of `input_tokens` that the provider's cache served."""
    reasoning_tokens: int = 0
    """The share of `output_tokens` that was reasoning."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Completion(Struct, frozen=True, gc=False):
    message: AssistantMessage
    finish_reason: str = "stop"
    """`stop`, `tool_calls`, `length`, `content_filter`, or a provider's own word."""
    usage: Usage | None = None


class TextDelta(Struct, frozen=True, gc=False):
    text: str


class ReasoningDelta(Struct, frozen=True, gc=False):
    text: str


class Retrying(Struct, frozen=True, gc=False):
    """An attempt failed. The deltas sent so far are void, and another attempt follows."""

    reason: str
    delay: float


ModelEvent = TextDelta | ReasoningDelta | Retrying
ModelListener = Callable[[ModelEvent], Awaitable[None]]


class ModelError(Exception):
    """The model gave no answer. The message is fit to show to a caller: it holds no secret."""


class ModelNotConfigured(ModelError):
    """The model cannot be called yet. The message says what to set."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context window."""


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def complete(
        self, prompt: Prompt, listener: ModelListener | None = None, /
    ) -> Completion:
        """Stream one answer to `listener`, retrying where that may help, and return it whole."""


class Models(Protocol):
    def get(self, name: str | None = None, /) -> Model:
        """The model `PROVIDER/MODEL`, or the default one. Raises `ModelNotConfigured`."""

    def listed(self) -> Sequence[ModelInfo]:
        """The models that the settings name and that can be called, the default among them."""
