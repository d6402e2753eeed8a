import re
from pathlib import Path

import msgspec
import pytest

from support.user import isolated_user  # noqa: F401
from tercet.runtime.settings import Settings, SettingsError
from tercet.runtime.settings_loader import VARIABLES
from tercet.runtime.settings_schema import declared_keys, spell
from tercet.transports.http.settings import ServerSettings
from tercet.transports.models.settings import ProviderSettings

MANUAL = Path(__file__).parents[2] / "docs" / "settings.md"
LOCAL = "http://127.0.0.1:9/v1"


def test_settings_made_in_code_read_no_file_and_keep_state_in_memory(user):
    user.write("tercet.toml", 'mode = "echo"')
    user.write(user.own_file, 'mode = "llm"')
    user.write(".env", "TERCET_TOKEN=from-dotenv")
    settings = Settings()
    assert (settings.mode, settings.server.token, settings.state_dir) == ("agent", None, None)


def test_code_may_pass_text_for_a_path_and_a_dict_for_a_table(user):
    settings = Settings(state_dir="~/state", server={"port": 0, "allowed_hosts": ["a.test"]})
    assert settings.state_dir == user.home / "state"
    assert settings.server == ServerSettings(port=0, allowed_hosts=("a.test",))


def server(**fields):
    return {"server": ServerSettings(**fields)}


def provider(**fields):
    return {"providers": {"mine": ProviderSettings(**fields)}}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"mode": "ecko"}, 'mode: must be one of .* did you mean "echo"'),
        ({"mode": "echo", "agent": "a:b"}, "mode: cannot be used together with `agent`"),
        ({"turn_timeout": -1}, "turn_timeout: expected a number >= 0"),
        ({"task_ttl": float("nan")}, "task_ttl: expected a number > 0"),
        ({"max_history": -1}, "max_history: expected a whole number >= 0"),
        ({"state_dir": ""}, "state_dir: must be a path"),
        (server(port=70000), "server.port: expected a whole number <= 65535"),
        (server(host=""), "server.host: must be a name or address"),
        (server(host="localhost:80"), "server.host: .* no scheme or port"),
        (server(public_url="example.com"), "server.public_url: must be an http"),
        (server(public_url="ftp://example.com"), "server.public_url: must be an http"),
        (server(public_url="http://example.com:port"), "server.public_url: must be an http"),
        (server(public_url="https://me:s3cret@example.com"), "server.public_url: .* password"),
        (server(tls_cert=Path("cert.pem")), "server.tls_cert: needs `tls_key`"),
        (server(tls_key=Path("key.pem")), "server.tls_key: needs `tls_cert`"),
        (server(token=""), "server.token: is empty"),
        (server(token="s3cret\n"), "server.token: goes in an HTTP header"),
        (server(tokens={"ann": "s3crét"}), "server.tokens.ann: goes in an HTTP header"),
        (server(tokens={"a": "s3cret", "b": "s3cret"}), "server.tokens.b: .* server.tokens.a"),
        (server(token="s3cret", operator_token="s3cret"), "server.operator_token: must differ"),
        (server(token="s3cret", tokens={"default": "b"}), "server.tokens.default: server.token"),
        (server(allowed_hosts="example.com"), r"server.allowed_hosts: expected a \[list\]"),
        (server(allowed_hosts=("https://a.test",)), r"server.allowed_hosts\[0\]: .* no scheme"),
        (server(cors_origins=("https://a.test/app",)), r'server.cors.*no path: "https://a.test"'),
        (server(cors_origins=("https://A.test:443",)), r'server.cors.*"https://a.test"'),
        (server(cors_origins=("*",)), r"server.cors_origins\[0\]: must be one origin"),
        (provider(), "providers.mine.base_url: is required"),
        (provider(base_url="me:s3cret@host/v1"), "providers.mine.base_url: must be an http"),
        (provider(base_url=LOCAL, api_key="Bearer s3cret"), "providers.mine.api_key: goes in"),
        (provider(base_url=LOCAL, api_key_env="sk-s3cret"), "providers.mine.api_key_env: must be"),
    ],
)
def test_a_bad_value_in_code_names_its_key_and_no_secret(fields, complaint):
    with pytest.raises(SettingsError, match=f"^{complaint}") as caught:
        Settings(**fields)
    assert "s3cr" not in str(caught.value)


@pytest.mark.parametrize(
    "fields",
    [
        {"host": "::1"},
        {"allowed_hosts": ("*", "agent.test")},
        {"cors_origins": ("http://localhost:5173", "http://[::1]:8080", "tauri://localhost")},
        {"public_url": "https://example.com/agents/one/"},
        {"token": "a+b/c=", "tokens": {"ann": "other"}},
    ],
)
def test_unusual_but_valid_values_are_kept(fields):
    assert Settings(**server(**fields)).server == ServerSettings(**fields)


def test_a_changed_copy_is_checked_too():
    with pytest.raises(SettingsError, match="store: must be one of"):
        msgspec.structs.replace(Settings(), store="disk")


def test_every_token_and_key_is_a_known_secret_and_absent_from_the_repr(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "s3cret-1")
    settings = Settings(
        **server(token="s3cret-2", tokens={"ann": "s3cret-3"}, operator_token="s3cret-4"),
        **provider(base_url="http://me:s3cret%215@127.0.0.1:9/v1?key=s3cret-6", api_key="s3cret-7"),
    )
    assert settings.secrets() == {
        *(f"s3cret-{n}" for n in (1, 2, 3, 4, 7)),
        *("s3cret%215", "s3cret!5", "key=s3cret-6"),
    }
    assert "s3cret" not in repr(settings)


def documented_defaults():
    reference = MANUAL.read_text().partition("## Reference")[2]
    return dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", reference, re.MULTILINE))


def test_the_manual_lists_exactly_the_keys_that_exist():
    keys = {
        spell(key)
        for key, _ in declared_keys(Settings)
        if key[0] not in ("providers", "mcp", "peers") or not key[1:]
    }
    keys = {key for key in keys if not key.startswith("card.extended_skills.")}
    assert set(documented_defaults()) == keys - {
        "server",
        "card",
        "limits",
        "approvals",
        "board",
        "a2a",
        "acp",
    }


def test_the_manual_gives_the_real_defaults():
    settings = Settings().printable()
    for key, documented in documented_defaults().items():
        actual = settings
        for part in key.split("."):
            actual = actual[part] if isinstance(actual, dict) else None
        if documented.startswith("`"):
            assert msgspec.toml.decode(f"x = {documented.strip('`')}")["x"] == actual, key
        else:
            assert actual is None or key in ("card.skills", "providers"), key


def test_the_manual_names_every_variable():
    assert [name for name in VARIABLES.values() if f"`{name}`" not in MANUAL.read_text()] == []
