"""One streaming client for DeepSeek and any OpenAI-compatible server."""

from .catalog import open_models
from .settings import (
    DEFAULT_MODEL,
    PROVIDER_VARIABLES,
    ModelSettings,
    ProviderSettings,
    printable_url,
    providers_from_environment,
    resolve_providers,
)

__all__ = [
    "DEFAULT_MODEL",
    "PROVIDER_VARIABLES",
    "ModelSettings",
    "ProviderSettings",
    "open_models",
    "printable_url",
    "providers_from_environment",
    "resolve_providers",
]
