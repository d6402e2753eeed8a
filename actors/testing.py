"""Helpers for testing your own agents and tools, with no network and in virtual time.

model = ScriptedModel(call("add", a=1, b=2), "It is 3.")
async with open_runtime(models=model, tools=[add]) as runtime:
    task = await runtime.send("1 + 2?")
assert model.results == ["3"]
"""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import msgspec
import trio

from .clock import Clock
from .events import Event
from .model import (
    AssistantMessage,
    Completion,
    ModelError,
    ModelInfo,
    ModelListener,
    ModelNotConfigured,
    Prompt,
    ReasoningDelta,
    TextDelta,
    ToolCall,
    ToolMessage,
)
from .storage.memory import MemoryStore
from .tasks.subscription import Subscription

__all__ = ["Answer", "MemoryStore", "ScriptedModel", "call", "collect", "virtual_clock"]

Answer = str | ToolCall | Sequence[ToolCall] | AssistantMessage | Completion | Exception
Line = Answer | Callable[[Prompt], Awaitable[Answer]]

_call_numbers = itertools.count(1)


def call(tool: str, /, **arguments: object) -> ToolCall:
    return ToolCall(f"call_{next(_call_numbers)}", tool, msgspec.json.encode(arguments).decode())


class ScriptedModel:
    """A model, and a `Models` that holds only it. It refuses what a strict provider would.

    Each request takes the next line of the script: a text, a `call` or a list of them, a whole
    `Completion`, an exception to raise, or an async function of the prompt that gives one of
    those. Once the script has run out, `otherwise` is used for ever.
    """

    def __init__(
        self, *script: Line, otherwise: Line | None = None, info: ModelInfo | None = None
    ) -> None:
        self.info = info or ModelInfo("test/scripted")
        self.script = deque(script)
        self.otherwise = otherwise
        self.prompts: list[Prompt] = []

    @property
    def results(self) -> list[str]:
        """The tool results in the latest prompt."""
        return [m.text for m in self.prompts[-1].messages if isinstance(m, ToolMessage)]

    def get(self, name: str | None = None, /) -> "ScriptedModel":
        if name not in (None, self.info.name):
            raise ModelNotConfigured(f"The only model is {self.info.name}.")
        return self

    def listed(self) -> Sequence[ModelInfo]:
        return [self.info]

    async def complete(
        self, prompt: Prompt, listener: ModelListener | None = None, /
    ) -> Completion:
        await trio.lowlevel.checkpoint()
        _check_pairing(prompt)
        self.prompts.append(prompt)
        line = self.script.popleft() if self.script else self.otherwise
        if line is None:
            raise ModelError("The scripted model has nothing left to say.")
        completion = _as_completion(await line(prompt) if callable(line) else line)
        message = completion.message
        if listener is not None:
            if message.reasoning:
                await listener(ReasoningDelta(message.reasoning))
            if message.text:
                await listener(TextDelta(message.text))
        return completion


def _as_completion(answer: Answer) -> Completion:
    match answer:
        case Exception():
            raise answer
        case Completion():
            return answer
        case AssistantMessage():
            return Completion(answer, "tool_calls" if answer.tool_calls else "stop")
        case str():
            return Completion(AssistantMessage(answer))
    calls = (answer,) if isinstance(answer, ToolCall) else tuple(answer)
    return Completion(AssistantMessage("", tool_calls=calls), "tool_calls")


def _check_pairing(prompt: Prompt) -> None:
    owed: list[str] = []
    for message in prompt.messages:
        expected = owed.pop(0) if owed else None
        if (message.call_id if isinstance(message, ToolMessage) else None) != expected:
            raise ModelError(f"Invalid history: expected the result of {expected}, got {message}.")
        if isinstance(message, AssistantMessage):
            owed = [call.id for call in message.tool_calls]
    if not prompt.messages or isinstance(prompt.messages[-1], AssistantMessage) or owed:
        raise ModelError("Invalid history: it does not end with something to answer.")


async def collect(subscription: Subscription) -> list[Event]:
    """Every event of `runtime.stream(...)` or `runtime.subscribe(...)`."""
    async with subscription as events:
        return [event async for event in events]


def virtual_clock(start: float = 1_800_000_000) -> Clock:
    """Wall-clock time that follows trio's, so that times to live pass under a mock clock."""
    return Clock(lambda: start + trio.current_time())
