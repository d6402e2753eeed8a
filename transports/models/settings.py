"""The `[providers]` table of the settings, and the providers that need none.

A field left as `None` is unset, so that one key can be changed and the built-in rest kept.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

DEFAULT_MODEL = "deepseek/deepseek-v4-pro"
ANY_MODEL = "*"

PROVIDER_VARIABLES = {
    "DEEPSEEK_API_KEY": ("deepseek", "api_key"),
    "DEEPSEEK_BASE_URL": ("deepseek", "base_url"),
    "OLLAMA_HOST": ("ollama", "base_url"),
}
"""The provider and the field that each environment variable sets."""

Dialect = Literal["generic", "deepseek", "openai"]
Tokens = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    context_window: Tokens | None = None
    reasoning_efforts: tuple[str, ...] | None = None
    images: bool | None = None
    max_tokens: Tokens | None = None
    """The cap on a reply whose prompt sets none."""


class ProviderSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    base_url: str | None = None
    """May hold credentials: show it through `printable_url`."""
    api_key: str | None = None
    api_key_env: str | None = None
    """The variable that holds the key, where `api_key` is unset."""
    models: dict[str, ModelSettings] = {}
    """By id. Each is laid over the entry `*`, which also describes the ids not listed."""
    dialect: Dialect | None = None
    """Which vendor fields to send."""
    extra_body: dict[str, Any] = {}
    retries: Annotated[int, Meta(ge=0)] = 5
    retry_delay: Seconds = 0.5
    max_retry_delay: Seconds = 10
    connect_timeout: Seconds = 10
    idle_timeout: Seconds = 300

    def model(self, model_id: str) -> ModelSettings:
        unset = ModelSettings()
        return _overlay(self.models.get(ANY_MODEL, unset), self.models.get(model_id, unset))

    def __repr__(self) -> str:
        shown = asdict(self) | {
            "base_url": self.base_url and printable_url(self.base_url),
            "api_key": self.api_key and "***",
        }
        return f"ProviderSettings({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


_BUILT_IN = {
    "deepseek": ProviderSettings(
        base_url="https://api.deepseek.com",
        api_key_env="DEEPSEEK_API_KEY",
        dialect="deepseek",
        models={
            ANY_MODEL: ModelSettings(
                context_window=1_048_576, reasoning_efforts=("none", "low", "high", "max")
            ),
            "deepseek-v4-pro": ModelSettings(images=False),
            "deepseek-flash": ModelSettings(images=True),
            "deepseek-v4-flash": ModelSettings(images=True),
            "deepseek-v4-flash-vision-exp": ModelSettings(images=True),
        },
    ),
    "ollama": ProviderSettings(base_url="http://127.0.0.1:11434/v1"),
}


def resolve_providers(
    configured: Mapping[str, ProviderSettings], environ: Mapping[str, str]
) -> dict[str, ProviderSettings]:
    """Lay `configured` over the built-in providers, and fill the gaps from `environ`.

    What is set in `configured` always wins, so resolving twice changes nothing.
    """
    from_environment = providers_from_environment(environ)
    resolved = {}
    for name in {**_BUILT_IN, **configured}:
        own = configured.get(name, ProviderSettings())
        base = _BUILT_IN.get(name, ProviderSettings())
        base = replace(base, **from_environment.get(name, {}))
        models = {
            model_id: _overlay(base.models.get(model_id, model), model)
            for model_id, model in {**base.models, **own.models}.items()
        }
        provider = _overlay(base, own)
        # The key comes from the variable that is named, never from the built-in one instead.
        key = own.api_key or environ.get(provider.api_key_env or "") or None
        resolved[name] = replace(provider, api_key=key, models=models)
    return resolved


def providers_from_environment(environ: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """What `environ` sets, in the shape of the `[providers]` table, to lay over settings files."""
    table: dict[str, dict[str, str]] = {}
    for variable, (provider, field) in PROVIDER_VARIABLES.items():
        if value := environ.get(variable):
            value = _ollama_url(value) if variable == "OLLAMA_HOST" else value
            table.setdefault(provider, {})[field] = value
    return table


def key_setting(name: str, provider: ProviderSettings) -> str:
    """Where the user sets this provider's key, for error messages."""
    in_file = f"api_key in [providers.{name}]"
    return f"{provider.api_key_env} or {in_file}" if provider.api_key_env else in_file


def printable_url(url: str) -> str:
    """`url` without its userinfo, query and fragment, any of which may hold a credential."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "***"
    # An `@` past the host means a password with an unescaped `/`, `?` or `#` in it.
    if not parts.netloc or url.count("@") > parts.netloc.count("@"):
        return "***"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _ollama_url(host: str) -> str:
    """`OLLAMA_HOST` is a URL, or `HOST`, `HOST:PORT` or `:PORT`."""
    host = host.strip().rstrip("/").removesuffix("/v1")
    if "://" in host:
        return f"{host}/v1"
    name, colon, port = host.rpartition(":")
    if not (colon and port.isdigit()):
        name, port = host, "11434"
    # The variable also tells Ollama where to listen, so it is often a wildcard.
    return f"http://{'127.0.0.1' if name in ('', '0.0.0.0') else name}:{port}/v1"


_S = TypeVar("_S", bound=Struct)


def _overlay(base: _S, over: _S) -> _S:
    return replace(base, **{k: v for k, v in asdict(over).items() if v is not None})
