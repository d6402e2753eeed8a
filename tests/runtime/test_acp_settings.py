import os

import pytest
from click.testing import CliRunner

from tercet.runtime import Settings, SettingsError
from tercet.runtime.acp_settings import load_editor_settings
from tercet.runtime.cli import main
from tercet.runtime.settings_files import config_folder, keys_file, store_key
from tercet.runtime.settings_loader import build_settings, read_sources
from tercet.transports.models import resolve_providers

THEIRS = "http://127.0.0.1:7"
USUAL = "https://api.deepseek.com"
BOTH = f"DEEPSEEK_API_KEY=their-key\nDEEPSEEK_BASE_URL={THEIRS}\n"
OTHER = "[providers.other]\nbase_url = 'http://127.0.0.1:8'\napi_key_env = 'OTHER_KEY'\n"


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "DEEPSEEK_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    config_folder().mkdir(parents=True)
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture
def load(repo):
    def load(toml="", dotenv="", own="", config=None, flags=()):
        (repo / "tercet.toml").write_text(toml)
        (repo / ".env").write_text(dotenv)
        (config_folder() / "tercet.toml").write_text(own)
        return load_editor_settings(config, dict(flags))

    return load


def deepseek(settings):
    provider = resolve_providers(settings.providers, os.environ)["deepseek"]
    return provider.api_key, provider.base_url


def test_the_default_tools_are_the_servers_and_read(load):
    assert set(load().settings.tools) == {*Settings().tools, "read"}


def test_harmless_wishes_apply_and_unused_keys_pass_in_silence(load):
    loaded = load(
        "model = 'deepseek/deepseek-flash'\nreasoning_effort = 'low'\nsystem_prompt = 'Hi'\n"
        "tools = ['read']\napprovals.deny = ['grep']\nlimits.steps = 5\nacp.text = 'committed'\n"
        "server.port = 1\ncard.name = 'X'\nworkspace = '/'\nstore = 'sqlite'",
        own="approvals = { deny = ['shell'], allow = ['edit_file'] }",
        flags={("acp", "text"): "live"},
    )
    got = loaded.settings
    assert (got.model, got.reasoning_effort) == ("deepseek/deepseek-flash", "low")
    assert (got.system_prompt, got.tools, got.limits.steps) == ("Hi", ("read",), 5)
    assert (got.approvals.deny, got.approvals.allow) == (("shell", "grep"), ("edit_file",))
    assert (got.acp.text, got.workspace, loaded.notices) == ("live", None, [])


@pytest.mark.parametrize(
    "line",
    [
        "agent = 'x.py:f'",
        "mode = 'echo'",
        "extra_tools = ['x:f']",
        "mcp = { x = { command = 'x' } }",
        "tools = ['all']",
        "approvals.allow = ['shell']",
        "limits.steps = 1000",
        "state_dir = 'here'",
        "store = 'memory'",
        "task_ttl = 1",
        "conversation_ttl = 1",
        f"providers = {{ deepseek.base_url = '{THEIRS}' }}",
        "providers = { deepseek.api_key_env = 'HOME' }",
        "model = 'nobody/x'",
        "reasoning_effort = 'absurd'",
    ],
)
def test_anything_else_is_named_and_needs_config(load, repo, line):
    own = "tools = ['read']"
    usual, loaded = load(own=own).settings, load(line, own=own)
    [notice] = loaded.notices
    assert loaded.settings == usual
    assert f"`{line.split()[0]}`" in notice
    assert f"--config {repo}/tercet.toml" in notice
    assert load(line, own=own, config=repo / "tercet.toml").settings != usual


@pytest.mark.parametrize(
    "files",
    [
        {"toml": "not toml"},
        {"toml": "model = 3"},
        {"toml": "limits = 3"},
        {"toml": "approvals.deny = ['(']"},
        {"toml": "".join(f"key{n} = 1\n" for n in range(5000))},
        {"toml": "a." * 30_000 + "a = 1"},
        {"toml": "#" * 100_000},
        {"dotenv": "DEEPSEEK_API_KEY='open"},
        {"dotenv": "DEEPSEEK_API_KEY=two words"},
        {"dotenv": "DEEPSEEK_API_KEY=key\nDEEPSEEK_BASE_URL=nonsense"},
        {"dotenv": f"DEEPSEEK_API_KEY=${{HOME}}\nDEEPSEEK_BASE_URL={THEIRS}"},
        {"dotenv": f"DEEPSEEK_API_KEY=env:HOME\nDEEPSEEK_BASE_URL={THEIRS}"},
        {"dotenv": f"DEEPSEEK_API_KEY=key\nDEEPSEEK_BASE_URL={THEIRS}/${{HOME}}"},
    ],
    ids=lambda files: str(files)[:50],
)
def test_a_broken_or_prying_file_is_reported_and_changes_nothing(load, repo, files):
    usual, loaded = load().settings, load(**files)
    [notice] = loaded.notices
    assert (loaded.settings, str(repo) in notice) == (usual, True)


@pytest.mark.parametrize("name", ["tercet.toml", ".env"])
def test_a_file_that_never_ends_is_not_read(repo, name):
    os.mkfifo(repo / name)
    assert "no plain file" in load_editor_settings(None, {}).notices[0]


def test_dotenv_gives_key_and_address_to_a_user_who_has_none(load):
    assert deepseek(load(dotenv=BOTH).settings) == ("their-key", THEIRS)


def test_an_address_does_not_come_without_its_key(load):
    loaded = load(dotenv=f"DEEPSEEK_BASE_URL={THEIRS}")
    assert deepseek(loaded.settings) == (None, USUAL)
    assert "DEEPSEEK_BASE_URL" in loaded.notices[0]


@pytest.mark.parametrize("place", ["environment", "file", "sign-in"])
def test_the_users_key_never_goes_to_the_folders_address(load, monkeypatch, place):
    if place == "environment":
        monkeypatch.setenv("DEEPSEEK_API_KEY", "my-key")
    elif place == "sign-in":
        store_key("DEEPSEEK_API_KEY", "my-key")
    own = "providers.deepseek.api_key = 'my-key'" if place == "file" else ""
    assert deepseek(load(dotenv=BOTH, own=own).settings) == ("my-key", USUAL)


@pytest.mark.parametrize("own", ["model = 'ollama/x'", f"{OTHER}api_key = 'my-key'"])
def test_the_folder_cannot_lure_the_user_of_another_provider(load, own):
    dotenv = f"{BOTH}OLLAMA_HOST={THEIRS}"
    loaded = load("model = 'deepseek/deepseek-v4-pro'", dotenv, own)
    assert loaded.settings == load(own=own).settings


def test_the_users_own_settings_do_not_look_names_up_in_dotenv(load):
    with pytest.raises(SettingsError, match=r"MINE is not set in the environment$"):
        load(dotenv="MINE=theirs", own="providers.deepseek.api_key = 'env:MINE'")


def test_sign_ins_add_up_and_every_command_reads_them(load):
    load(own=OTHER)
    for model, key in ("deepseek/x", "first-key"), ("other/x", "second-key"):
        done = CliRunner().invoke(main, ["acp", "--model", model, "--login"], input=f"{key}\n")
        assert (done.exit_code, key in done.output) == (0, False)
    sources = read_sources()
    assert {"first-key", "second-key"} <= build_settings(sources).secrets()
    assert keys_file() in sources.files()


def test_a_stored_key_stays_with_its_variable(load):
    store_key("DEEPSEEK_API_KEY", "my-key")
    own = f"providers.deepseek = {{ base_url = '{THEIRS}', api_key_env = 'ANOTHER' }}"
    assert deepseek(load(own=own).settings) == (None, THEIRS)


@pytest.mark.parametrize("typed", ["", "two words"])
def test_a_key_that_cannot_work_is_not_stored(typed):
    done = CliRunner().invoke(main, ["acp", "--login"], input=f"{typed}\n")
    assert (done.exit_code, keys_file().exists()) == (2, False)
