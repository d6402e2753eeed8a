"""Finds a model by its name, `PROVIDER/MODEL`, or says what to set."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tercet.actors.model import Model, ModelInfo, ModelNotConfigured

from .client import ChatModel
from .settings import DEFAULT_MODEL, PROVIDER_VARIABLES, ProviderSettings, key_setting

if TYPE_CHECKING:
    from .endpoint import Endpoint


@asynccontextmanager
async def open_models(
    providers: Mapping[str, ProviderSettings], default: str = DEFAULT_MODEL
) -> AsyncIterator["Catalog"]:
    """The models of `providers`, as `resolve_providers` gave them. Connects on the first call."""
    catalog = Catalog(providers, default)
    try:
        yield catalog
    finally:
        await catalog.aclose()


class Catalog:
    def __init__(self, providers: Mapping[str, ProviderSettings], default: str) -> None:
        self._providers = providers
        self._default = default
        self._endpoints: dict[str, Endpoint] = {}
        self._replaced: list[Endpoint] = []

    def get(self, name: str | None = None, /) -> Model:
        name = name or self._default
        provider_name, _, model_id = name.partition("/")
        known = f"The providers are: {', '.join(sorted(self._providers))}."
        if not (provider_name and model_id):
            raise ModelNotConfigured(
                f"The model {name!r} is not of the form PROVIDER/MODEL, "
                f"such as {DEFAULT_MODEL}. {known}"
            )
        provider = self._providers.get(provider_name)
        if provider is None:
            raise ModelNotConfigured(
                f"The model {name!r} names an unknown provider. {known} "
                "To add one, set base_url in a [providers.NAME] table of the settings."
            )
        _check_address(provider_name, provider)
        _check_key(provider_name, provider)
        model = provider.model(model_id)
        info = ModelInfo(
            name, model.context_window, model.reasoning_efforts or (), bool(model.images)
        )
        return ChatModel(info, provider, partial(self._endpoint, provider_name))

    def listed(self) -> Sequence[ModelInfo]:
        names = [
            f"{name}/{id}" for name, p in self._providers.items() for id in p.models if id != "*"
        ]
        found = []
        for name in dict.fromkeys([*names, self._default]):
            with suppress(ModelNotConfigured):
                found.append(self.get(name).info)
        return found

    def reconfigure(self, providers: Mapping[str, ProviderSettings]) -> None:
        """From the next call on. Calls under way go on as they began."""
        self._replaced += self._endpoints.values()
        self._providers, self._endpoints = providers, {}

    async def aclose(self) -> None:
        for endpoint in [*self._endpoints.values(), *self._replaced]:
            await endpoint.aclose()

    def _endpoint(self, name: str) -> "Endpoint":
        if name not in self._endpoints:
            from .endpoint import Endpoint  # httpx2 is slow to import.

            self._endpoints[name] = Endpoint(name, self._providers[name])
        return self._endpoints[name]


def _check_address(name: str, provider: ProviderSettings) -> None:
    try:
        url = urlsplit(provider.base_url or "")
        valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        variables = [v for v, field in PROVIDER_VARIABLES.items() if field == (name, "base_url")]
        setting = " or ".join([*variables, f"base_url in [providers.{name}]"])
        raise ModelNotConfigured(
            f"The provider {name} has no valid address. Set {setting} to an HTTP or HTTPS URL."
        )


def _check_key(name: str, provider: ProviderSettings) -> None:
    key = (provider.api_key or "").strip()
    if provider.api_key_env and not key:
        raise ModelNotConfigured(
            f"The provider {name} has no API key. Set {key_setting(name, provider)}."
        )
    if not (key.isascii() and key.isprintable()):
        raise ModelNotConfigured(
            f"The API key for {name} holds a character that HTTP cannot carry. "
            f"Check {key_setting(name, provider)}."
        )
