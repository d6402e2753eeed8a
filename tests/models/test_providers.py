import subprocess
import sys

import httpx2
import msgspec
import pytest

from tercet.actors.model import ModelInfo, ModelNotConfigured
from tercet.transports.models import (
    ModelSettings,
    ProviderSettings,
    open_models,
    printable_url,
    providers_from_environment,
    resolve_providers,
)
from tercet.transports.outbound import proxy_for

LOOPBACK = "http://127.0.0.1:1"
ENVIRON = {"DEEPSEEK_API_KEY": "sk-from-env", "DEEPSEEK_BASE_URL": LOOPBACK}


async def info(name, configured, environ):
    async with open_models(resolve_providers(configured, environ)) as models:
        return models.get(name).info


async def test_one_changed_key_keeps_the_rest_of_a_built_in_provider():
    changed = ProviderSettings(models={"deepseek-flash": ModelSettings(context_window=1000)})
    assert await info("deepseek/deepseek-flash", {"deepseek": changed}, ENVIRON) == ModelInfo(
        "deepseek/deepseek-flash", 1000, ("none", "low", "high", "max"), images=True
    )
    default = await info(None, {"deepseek": changed}, ENVIRON)
    assert (default.name, default.context_window) == ("deepseek/deepseek-v4-pro", 1_048_576)


def test_the_environment_only_fills_gaps():
    explicit = {"deepseek": ProviderSettings(base_url="http://127.0.0.1:2")}
    deepseek = resolve_providers(explicit, ENVIRON)["deepseek"]
    assert (deepseek.base_url, deepseek.api_key) == ("http://127.0.0.1:2", "sk-from-env")


def test_resolving_again_changes_nothing():
    once = resolve_providers({"mine": ProviderSettings(api_key_env="K")}, ENVIRON | {"K": "k"})
    assert once["mine"].api_key == "k"
    assert resolve_providers(once, {}) == once == resolve_providers(once, {"K": "other"})


def test_a_named_variable_is_the_only_source_of_its_key():
    configured = {"deepseek": ProviderSettings(api_key_env="WORK_KEY")}
    assert resolve_providers(configured, ENVIRON)["deepseek"].api_key is None


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("box:8000", "http://box:8000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box/", "https://box/v1"),
        ("http://box:1/v1", "http://box:1/v1"),
    ],
)
def test_ollama_host_is_read_in_each_of_its_forms(host, url):
    assert providers_from_environment({"OLLAMA_HOST": host}) == {"ollama": {"base_url": url}}


async def test_ollama_needs_no_settings():
    assert await info("ollama/hf.co/a/b:Q4", {}, {}) == ModelInfo("ollama/hf.co/a/b:Q4")


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        (None, {}, "Set DEEPSEEK_API_KEY"),
        ("gpt-5", {}, "PROVIDER/MODEL"),
        ("openai/gpt-5", {}, "deepseek, mine, ollama"),
        ("mine/m", {}, r"base_url in \[providers.mine\]"),
        ("mine/m", {"base_url": "user:hunter2@box/v1"}, "HTTP or HTTPS URL"),
        ("mine/m", {"base_url": "http://box:hunter2"}, "HTTP or HTTPS URL"),
        ("mine/m", {"base_url": LOOPBACK, "api_key_env": "MY_KEY"}, "Set MY_KEY"),
        ("mine/m", {"base_url": LOOPBACK, "api_key": "hunter2\r\nX: y"}, "cannot carry"),
    ],
)
async def test_a_model_that_cannot_be_called_says_what_to_set(name, settings, advice):
    with pytest.raises(ModelNotConfigured, match=advice) as caught:
        await info(name, {"mine": ProviderSettings(**settings)}, {})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("table", [{"apikey": "x"}, {"retries": -1}, {"dialect": "other"}])
def test_bad_settings_are_refused_by_name(table):
    with pytest.raises(msgspec.ValidationError, match=next(iter(table))):
        msgspec.convert(table, ProviderSettings)


@pytest.mark.parametrize(
    "url",
    ["http://u:hunter2@box/v1", "http://box?k=hunter2", "http://u:hunter2/x@box", "u:hunter2@box"],
)
def test_printed_settings_hold_no_credential(url):
    assert "hunter2" not in repr(ProviderSettings(base_url=url, api_key="hunter2"))


def test_a_printed_url_keeps_its_address():
    assert printable_url("https://u:p@box:8/v1?k=v") == "https://box:8/v1"


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://models.example", True),
        ("https://api.inside.example", False),
        ("https://localhost:1", False),
        ("https://127.0.0.2", False),
        ("https://[::1]", False),
    ],
)
def test_a_proxy_is_chosen_only_for_other_machines(monkeypatch, url, proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "inside.example")
    assert proxy_for(httpx2.URL(url)) == (LOOPBACK if proxied else None)


def test_the_http_library_is_not_loaded_before_the_first_call():
    program = """
import sys, trio
from tercet.transports.models import open_models, resolve_providers
async def main():
    async with open_models(resolve_providers({}, {})) as models:
        models.get("ollama/m")
trio.run(main)
sys.exit("httpx2" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
