"""Writes a prompt as the body of a chat-completions request, in a provider's dialect."""

import base64
from typing import Any

import msgspec

from tercet.actors.model import (
    AssistantMessage,
    ChatMessage,
    Image,
    ModelError,
    ModelInfo,
    Prompt,
    ToolCall,
    ToolMessage,
    UserMessage,
)

from .settings import Dialect, ProviderSettings

_DEEPSEEK_EFFORTS = {"minimal": "low", "medium": "high", "xhigh": "high", "ultra": "max"}


def encode_request(prompt: Prompt, info: ModelInfo, provider: ProviderSettings) -> bytes:
    """Raises `ModelError` for a prompt that this model cannot take."""
    provider_name, _, model_id = info.name.partition("/")
    dialect = provider.dialect or "generic"
    if not info.images and any(isinstance(m, UserMessage) and m.images for m in prompt.messages):
        raise ModelError(
            f"{info.name} does not take images. Choose a model that does, or, if this one does, "
            f'set images = true in [providers.{provider_name}.models."{model_id}"].'
        )

    # Given tools, DeepSeek wants the reasoning of every assistant message, even if it is empty.
    with_reasoning = dialect == "deepseek" and bool(prompt.tools)
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    messages += [_message(message, dialect, with_reasoning) for message in prompt.messages]
    body = {
        **provider.extra_body,
        **_reasoning_fields(prompt, info, dialect),
        "model": model_id,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if prompt.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in prompt.tools]
    if max_tokens := prompt.max_tokens or provider.model(model_id).max_tokens:
        body["max_completion_tokens" if dialect == "openai" else "max_tokens"] = max_tokens
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise ModelError("The prompt is not valid Unicode: it holds a lone surrogate.") from None


def _reasoning_fields(prompt: Prompt, info: ModelInfo, dialect: Dialect) -> dict[str, Any]:
    effort, known = prompt.reasoning_effort, info.reasoning_efforts
    if dialect == "openai" and prompt.tools and "none" in known:
        effort = "none"  # On this endpoint OpenAI refuses tools at any other effort.
    # A model that lists no efforts may refuse the field, and some cannot stop reasoning.
    if effort is None or not known or (effort == "none" and effort not in known):
        return {}
    if dialect == "deepseek" and effort not in known:
        effort = _DEEPSEEK_EFFORTS.get(effort, effort)
    if effort not in known:
        raise ModelError(
            f"{info.name} has no reasoning effort {effort!r}. Choose from: {', '.join(known)}."
        )
    if dialect != "deepseek":
        return {"reasoning_effort": effort}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


def _message(message: ChatMessage, dialect: Dialect, with_reasoning: bool) -> dict[str, Any]:
    # Not a `match`: this runs for every message of the history, at every step.
    if isinstance(message, AssistantMessage):
        wire: dict[str, Any] = {"role": "assistant", "content": message.text}
        if with_reasoning:
            wire["reasoning_content"] = message.reasoning
        if message.tool_calls:
            wire["tool_calls"] = [_call(call, dialect) for call in message.tool_calls]
        return wire
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if not message.images:
        return {"role": "user", "content": message.text}
    words = [{"type": "text", "text": message.text}] if message.text else []
    return {"role": "user", "content": [*words, *map(_image, message.images)]}


def _image(image: Image) -> dict[str, Any]:
    encoded = base64.b64encode(image.content).decode()
    return {"type": "image_url", "image_url": {"url": f"data:{image.media_type};base64,{encoded}"}}


def _call(call: ToolCall, dialect: Dialect) -> dict[str, Any]:
    arguments = call.arguments
    if dialect == "generic":
        # Local servers parse past arguments for their chat template, so one broken call
        # would fail every later request of the conversation.
        try:
            msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            arguments = "{}"
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
