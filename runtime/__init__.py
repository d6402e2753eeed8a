"""The process: settings, assembly, durable stores, logs and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .assembly import open_runtime
    from .runtime import Runtime
    from .settings import Settings, SettingsError

__all__ = ["Runtime", "Settings", "SettingsError", "open_runtime"]

_HOMES = {
    "Runtime": "runtime",
    "Settings": "settings",
    "SettingsError": "settings",
    "open_runtime": "assembly",
}

if not TYPE_CHECKING:
    # On use, so that each command loads only what it needs.
    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
