"""Assembles one attempt's stream of chunks into deltas and a completion."""

import secrets
from typing import Any

import msgspec
from msgspec import Struct

from tercet.actors.model import (
    AssistantMessage,
    Completion,
    ReasoningDelta,
    TextDelta,
    ToolCall,
    Usage,
)

from ..sse import EventReader, EventTooLarge
from .failures import AttemptFailed, reported_error

MAX_REPLY_SIZE = 16 * 1024 * 1024
"""In characters, with a charge for each piece, so that tiny pieces cannot fill memory either."""
_PIECE_CHARGE = 16
_MAX_TOOL_CALLS = 4096

_RETRIED_FINISHES = {"insufficient_system_resource", "aborted", "error"}
_FINISHES_THAT_MAY_BE_EMPTY = {"length", "content_filter"}
_NOT_THE_API = "Check that base_url names an OpenAI-compatible API."


class _Function(Struct, frozen=True, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Fragment] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    def counts(self) -> Usage:
        prompt = self.prompt_tokens_details or _Details()
        completion = self.completion_tokens_details or _Details()
        return Usage(
            input_tokens=self.prompt_tokens or 0,
            output_tokens=self.completion_tokens or 0,
            cached_tokens=self.prompt_cache_hit_tokens or prompt.cached_tokens or 0,
            reasoning_tokens=completion.reasoning_tokens or 0,
        )


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _OpenCall(Struct, gc=False):
    index: int
    id: str = ""
    name: str = ""
    arguments: list[str] = []


class Reply:
    def __init__(self) -> None:
        self.done = False
        """Whether `[DONE]` has come."""
        self._events = EventReader()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._text_taken = 0
        self._reasoning_taken = 0
        self._calls: list[_OpenCall] = []
        self._call_at: dict[int, _OpenCall] = {}
        self._finish_reason = ""
        self._usage: _Usage | None = None
        self._size = 0

    def feed(self, received: bytes) -> None:
        """Take in more of the response's body. Raises `AttemptFailed`."""
        try:
            events = self._events.feed(received)
        except EventTooLarge as error:
            raise AttemptFailed(f"sent {error}", advice=_NOT_THE_API) from None
        for event in events:
            if event.data == b"[DONE]":
                self.done = True
            elif event.data and not self.done:
                self._add_chunk(event.data)

    def next_delta(self) -> ReasoningDelta | TextDelta | None:
        """All the reasoning that has not been taken yet, or else all such text."""
        if self._reasoning_taken < len(self._reasoning):
            start, self._reasoning_taken = self._reasoning_taken, len(self._reasoning)
            return ReasoningDelta("".join(self._reasoning[start:]))
        if self._text_taken < len(self._text):
            start, self._text_taken = self._text_taken, len(self._text)
            return TextDelta("".join(self._text[start:]))
        return None

    def completion(self) -> Completion:
        """The whole reply, once the stream has ended. Raises `AttemptFailed`."""
        text, calls, finish = "".join(self._text), self._tool_calls(), self._finish_reason or "stop"
        if not self.done:
            raise AttemptFailed("ended its reply early", retry=True)
        if finish in _RETRIED_FINISHES:
            raise AttemptFailed("gave up on its reply", finish, retry=True)
        if not (text or calls or finish in _FINISHES_THAT_MAY_BE_EMPTY):
            raise AttemptFailed("sent an empty reply", retry=True)
        return Completion(
            AssistantMessage(text, "".join(self._reasoning), calls),
            "tool_calls" if calls and finish == "stop" else finish,
            self._usage.counts() if self._usage else None,
        )

    def _add_chunk(self, data: bytes) -> None:
        try:
            chunk = _decode_chunk(data)
        except (ValueError, RecursionError) as error:
            quote = f"{error}: {data.decode(errors='replace')}"
            raise AttemptFailed("sent a malformed chunk", quote, advice=_NOT_THE_API) from None
        if chunk.error:
            raise reported_error(chunk.error)
        if chunk.usage:
            self._usage = chunk.usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.finish_reason:
            self._finish_reason = choice.finish_reason
        if delta := choice.delta:
            if reasoning := delta.reasoning_content or delta.reasoning:
                self._reasoning.append(self._counted(reasoning))
            if text := delta.content or delta.refusal:
                self._text.append(self._counted(text))
            for fragment in delta.tool_calls or ():
                self._add_fragment(fragment)

    def _add_fragment(self, fragment: _Fragment) -> None:
        index, function = fragment.index or 0, fragment.function or _Function()
        call = self._call_at.get(index)
        # Some servers send each call whole, all under one index or none.
        if call is None or (function.name and call.name and fragment.id not in (None, "", call.id)):
            if len(self._calls) == _MAX_TOOL_CALLS:
                raise AttemptFailed(f"sent over {_MAX_TOOL_CALLS:,} tool calls in one reply")
            call = self._call_at[index] = _OpenCall(index)
            self._calls.append(call)
        if fragment.id and not call.id:
            call.id = self._counted(fragment.id)
        if function.name and not call.name:
            call.name = self._counted(function.name)
        if isinstance(function.arguments, dict):
            call.arguments.append(self._counted(msgspec.json.encode(function.arguments).decode()))
        elif function.arguments:
            call.arguments.append(self._counted(function.arguments))

    def _tool_calls(self) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for call in sorted(self._calls, key=lambda call: call.index):
            # Results are paired with calls by id, so each needs one of its own.
            if not call.id or call.id in calls:
                call.id = f"call_{secrets.token_hex(12)}"
            calls[call.id] = ToolCall(call.id, call.name, "".join(call.arguments))
        return tuple(calls.values())

    def _counted(self, piece: str) -> str:
        self._size += len(piece) + _PIECE_CHARGE
        if self._size > MAX_REPLY_SIZE:
            advice = "Set max_tokens for the model."
            raise AttemptFailed(f"sent a reply of over {MAX_REPLY_SIZE >> 20} MiB", advice=advice)
        return piece
