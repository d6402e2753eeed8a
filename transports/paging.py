"""Opaque tokens for lists that are ordered by time and id."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec

from .jsonrpc import INVALID_PARAMS, RpcError


def page_token(at: float, id: str) -> str:
    return urlsafe_b64encode(msgspec.json.encode((at, id))).decode()


def read_page_token(token: str | None, field: str) -> tuple[float, str] | None:
    try:
        return (
            msgspec.json.decode(urlsafe_b64decode(token), type=tuple[float, str]) if token else None
        )
    except ValueError:
        message = f"Invalid params: `params.{field}` is not a token that this server gave."
        raise RpcError(INVALID_PARAMS, message) from None
