import os
import re
from pathlib import Path

import pytest

from support.user import isolated_user  # noqa: F401
from tercet.runtime.settings import SettingsError
from tercet.runtime.settings_loader import build_settings, read_sources

LOCAL = "http://127.0.0.1:9/v1"


def load(config=None, **flags):
    return build_settings(read_sources(config, {(name,): value for name, value in flags.items()}))


def refusal(**arguments):
    with pytest.raises(SettingsError) as caught:
        load(**arguments)
    message = str(caught.value)
    assert "s3cret" not in message
    assert "\n" not in message
    return message


def test_with_nothing_set_state_goes_to_the_users_own_folder(user):
    state_dir = load().state_dir
    assert state_dir.is_relative_to(user.home)
    assert state_dir.name == "tercet"


def test_each_origin_beats_those_below_it(user, monkeypatch):
    user.write(user.own_file, 'server.token = "own"')
    assert load().server.token == "own"
    user.write("tercet.toml", 'server.token = "nearby"')
    assert load().server.token == "nearby"
    user.write(".env", "TERCET_TOKEN=dotenv")
    assert load().server.token == "dotenv"
    monkeypatch.setenv("TERCET_TOKEN", "")
    assert load().server.token == "dotenv"
    monkeypatch.setenv("TERCET_TOKEN", "environment")
    assert load().server.token == "environment"
    assert load(server={"token": "flag"}).server.token == "flag"


def test_a_named_file_replaces_the_nearby_one_but_not_the_users_own(user):
    user.write(user.own_file, "max_history = 1")
    user.write("tercet.toml", "turn_timeout = 2")
    user.write("other.toml", "task_ttl = 3")
    settings = load(Path("other.toml"))
    assert (settings.max_history, settings.turn_timeout, settings.task_ttl) == (1, 600, 3)


def test_tables_merge_key_by_key_and_lists_are_replaced(user):
    user.write(user.own_file, '[server]\nport = 1\ntokens.ann = "a"\nallowed_hosts = ["a.test"]')
    user.write("tercet.toml", '[server]\ntokens.bob = "b"\nallowed_hosts = ["b.test"]')
    server = load().server
    assert (server.port, server.allowed_hosts) == (1, ("b.test",))
    assert server.tokens == {"ann": "a", "bob": "b"}


def test_mode_and_agent_replace_each_other(user):
    user.write("tercet.toml", 'agent = "mine:run"')
    assert (load(mode="echo").mode, load(mode="echo").agent) == ("echo", None)
    assert load(mode="agent").agent is None
    user.write("tercet.toml", 'mode = "echo"')
    assert (load(agent="mine:run").mode, load(agent="mine:run").agent) == ("agent", "mine:run")
    assert refusal(mode="echo", agent="mine:run").startswith("the command line: mode: cannot be")


def test_paths_are_relative_to_where_they_were_written(user):
    config = user.write(
        "deploy/prod.toml",
        'state_dir = "state"\nagent = "bots/mine.py:run"\n'
        '[server]\ntls_cert = "~/cert.pem"\ntls_key = "/etc/key.pem"',
    )
    settings = load(config)
    assert settings.state_dir == config.parent / "state"
    assert settings.agent == f"{config.parent / 'bots/mine.py'}:run"
    assert settings.server.tls_cert == user.home / "cert.pem"
    assert settings.server.tls_key == Path("/etc/key.pem")
    assert load(config, state_dir="here").state_dir == user.folder / "here"


def test_provider_variables_beat_files_and_dotenv_stays_out_of_the_environment(user):
    user.write("tercet.toml", '[providers.deepseek]\napi_key = "file"\nretries = 1')
    user.write(".env", f"DEEPSEEK_API_KEY=dotenv\nDEEPSEEK_BASE_URL={LOCAL}\nOLLAMA_HOST=:9")
    before = dict(os.environ)
    providers = load().providers
    deepseek = providers["deepseek"]
    assert (deepseek.api_key, deepseek.base_url, deepseek.retries) == ("dotenv", LOCAL, 1)
    assert providers["ollama"].base_url == LOCAL
    assert os.environ == before


def test_a_provider_that_names_its_variable_never_gets_the_built_in_ones_key(user, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "for-deepseek-only")
    user.write("tercet.toml", '[providers.deepseek]\napi_key_env = "TERCET_PROXY_KEY"')
    assert load().providers["deepseek"].api_key is None
    user.write(".env", "TERCET_PROXY_KEY=for-the-proxy")
    assert load().providers["deepseek"].api_key == "for-the-proxy"


def test_only_a_token_or_key_may_point_to_a_variable(user, monkeypatch):
    user.write(
        "tercet.toml",
        'system_prompt = "env:TERCET_A"\nserver.tokens.ann = "env:TERCET_A"\n'
        'providers.deepseek.api_key = "env:TERCET_B"',
    )
    monkeypatch.setenv("TERCET_A", "a")
    assert re.search("tercet.toml: providers.deepseek.api_key: .*TERCET_B is not set", refusal())
    user.write(".env", "TERCET_B=b")
    settings = load()
    assert (settings.server.tokens["ann"], settings.providers["deepseek"].api_key) == ("a", "b")
    assert settings.system_prompt == "env:TERCET_A"


def test_layers_tell_what_was_merely_found_in_the_current_folder(user, monkeypatch):
    own = user.write(user.own_file, "max_history = 1")
    nearby = user.write("tercet.toml", "max_history = 2")
    dotenv = user.write(".env", "DEEPSEEK_API_KEY=key")
    monkeypatch.setenv("TERCET_TOKEN", "token")
    assert read_sources().files() == [own, nearby, dotenv]
    assert [layer.file for layer in read_sources().layers if layer.found_nearby] == [nearby, dotenv]
    assert [layer.file for layer in read_sources(nearby).layers if layer.found_nearby] == [dotenv]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("[server]\nprot = 1", "server.prot: unknown key; did you mean `port`?"),
        ("[Server]", "Server: unknown key; did you mean `server`?"),
        ("max-history = 1", "max-history: unknown key; did you mean `max_history`?"),
        ("port = 1", "port: unknown key; did you mean `port` under [server]?"),
        ('[server]\nmodel = "a/b"', "did you mean `model` at the top, before any [table]?"),
        ('api_key = "s3cret"', "did you mean `api_key` under [providers.NAME]?"),
        ('[providers.mine]\nbaseurl = "s3cret"', "providers.mine.baseurl: unknown key; did you"),
        ("[card]\nzzz = 1", "the keys here are name, description"),
        ('"a\\nb" = 1', '"a\\nb": unknown key'),
        ('mode = "ECHO"', 'did you mean "echo"?'),
        ('server.port = "80"', "server.port: expected a whole number, got text in quotes"),
        ('[[server]]\ntoken = "s3cret"', "server: expected a table, got a [list]"),
        ('[[card.skills]]\nid = "a"', "card.skills[0].name: is required"),
        ('server.token = "s3cret "', "server.token: goes in an HTTP header"),
        ('server.token = "env:sk-s3cret"', "must be followed by the name of a variable"),
        ("[providers.mine]", "providers.mine.base_url: is required"),
        ("\nserver.token = s3cret", '(at line 2, column 16); text goes in straight "quotes"'),
        ("server.token = \u201cs3cret\u201d", "retype the left double quotation mark"),
        ('mode =\u00a0"echo"', "retype the no-break space"),
        ('state_dir = "C:\\Users"', "backslashes goes in 'single quotes'"),
        ('state_dir = "C:\\temp"', "backslashes goes in 'single quotes'"),
        ('mode = "echo"'.encode("utf-16"), "save it as UTF-8"),
        ('mode = "echo"'.encode("utf-16-le"), "save it as UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_its_key_and_the_fix(user, content, complaint):
    path = user.write(user.own_file, content)
    user.write("tercet.toml", "max_history = 1")
    message = refusal(server={"port": 0})
    assert message.startswith(f"{path}: ")
    assert complaint in message


def test_a_missing_named_file_is_an_error(user):
    assert refusal(config=Path("~/gone.toml")).startswith(f"{user.home}/gone.toml: cannot be read")


def test_a_bad_variable_is_named(user, monkeypatch):
    user.write("tercet.toml", "server.port = 1")
    dotenv = user.write(".env", "DEEPSEEK_BASE_URL=s3cret")
    assert refusal().startswith(f"DEEPSEEK_BASE_URL in {dotenv}: providers.deepseek.base_url: must")
    monkeypatch.setenv("TERCET_TOKEN", "s3cret\r")
    assert refusal().startswith("TERCET_TOKEN in the environment: server.token: goes in")


def test_a_file_saved_on_windows_reads_like_a_clean_one(user):
    user.write("tercet.toml", '\ufeffsystem_prompt = """\r\nBe brief.\r\nSé amable."""\r\n')
    assert load().system_prompt == "Be brief.\nSé amable."


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffTERCET_TOKEN=abc\r\n",
        "  export TERCET_TOKEN = 'abc'  # mine",
        'tercet_token="abc"',
        "TERCET_PART=b\nTERCET_TOKEN=a${TERCET_PART}c",
        "source another program's line\n# TERCET_TOKEN: old\nTERCET_TOKEN=abc",
    ],
)
def test_dotenv_is_read_as_people_write_it(user, content):
    user.write(".env", content)
    assert load().server.token == "abc"


@pytest.mark.parametrize(
    "line",
    [
        "TERCET_TOKEN: s3cret",
        "TERCET_TOKEN:s3cret",
        'TERCET_TOKEN="s3cret',
        "set TERCET_TOKEN=s3cret",
        '$env:TERCET_TOKEN="s3cret"',
    ],
)
def test_an_unreadable_dotenv_line_never_silently_loses_a_token(user, line):
    path = user.write(".env", f"OTHER=1\n\n{line}\n")
    assert refusal().startswith(f"{path}: cannot read TERCET_TOKEN at line 3")


def test_a_folder_called_dotenv_is_left_alone(user):
    (user.folder / ".env").mkdir()
    assert read_sources().files() == []
