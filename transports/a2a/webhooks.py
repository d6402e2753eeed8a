"""Push notification configs, in the shapes of both generations."""

import re
from typing import Annotated, Any

from msgspec import Meta

from tercet.actors.content import new_id
from tercet.actors.storage.records import Webhook

from ..jsonrpc import INVALID_PARAMS, RpcError, as_params
from .dialect import Name, Wire

_Short = Annotated[str, Meta(max_length=256)]
_Long = Annotated[str, Meta(max_length=8192)]
_SCHEME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")

_UNNAMED = "default"
"""A config without an id replaces itself, since clients repeat theirs with every message."""


class Authentication(Wire):
    scheme: _Short | None = None
    schemes: Annotated[list[_Short], Meta(max_length=16)] | None = None
    """0.3's spelling."""
    credentials: _Long | None = None


class Config(Wire):
    url: _Long
    id: _Short | None = None
    task_id: str | None = None
    token: _Long | None = None
    authentication: Authentication | None = None


class Config03(Wire):
    task_id: Name
    push_notification_config: Config


class Reference(Wire):
    """In 1.0 `id` names the config. In 0.3 it names the task."""

    id: str | None = None
    task_id: str | None = None
    push_notification_config_id: str | None = None


def _read(config: Config, version: str, default_id: str) -> Webhook:
    auth = config.authentication or Authentication()
    scheme = auth.scheme or next(iter(auth.schemes or ()), None)
    for field, value, shape in (
        ("authentication.scheme", scheme, _SCHEME),
        ("authentication.credentials", auth.credentials, _HEADER_VALUE),
        ("token", config.token, _HEADER_VALUE),
    ):
        if value and not shape.fullmatch(value):
            raise RpcError(
                INVALID_PARAMS, f"Invalid params: `{field}` cannot go in an HTTP header."
            )
    secrets = config.token or None, scheme, auth.credentials or None
    return Webhook(config.id or default_id, config.url, version, *secrets)


def read_inline(config: Any, version: str) -> Webhook:
    return _read(as_params(config, Config), version, _UNNAMED)


def read_create(params: Any, version: str) -> tuple[str, Webhook]:
    if version == "1.0":
        config = as_params(params, Config)
        return _required(config.task_id, "taskId"), _read(config, version, new_id())
    wrapped = as_params(params, Config03)
    return wrapped.task_id, _read(wrapped.push_notification_config, version, _UNNAMED)


def read_reference(params: Any, version: str) -> tuple[str, str | None]:
    """The task's id and the config's."""
    reference = as_params(params, Reference)
    if version == "1.0":
        return _required(reference.task_id, "taskId"), reference.id or None
    task_id = _required(reference.id or reference.task_id, "id")
    return task_id, reference.push_notification_config_id or None


def write_config(task_id: str, webhook: Webhook, version: str) -> Config | Config03:
    config = Config(webhook.url, webhook.id, None, webhook.token)
    if webhook.scheme or webhook.credentials:
        config.authentication = Authentication(credentials=webhook.credentials)
        if version == "1.0":
            config.authentication.scheme = webhook.scheme
        else:
            config.authentication.schemes = [webhook.scheme] if webhook.scheme else []
    if version != "1.0":
        return Config03(task_id, config)
    config.task_id = task_id
    return config


def _required(value: str | None, field: str) -> str:
    if not value:
        raise RpcError(INVALID_PARAMS, f"Invalid params: Object missing required field `{field}`.")
    return value
