import json
import socket
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from support.user import isolated_user  # noqa: F401
from tercet.runtime.cli import main

SERVE = ("serve", "--port", "0", "--store", "memory")


def tercet(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def tercet_process(*arguments):
    return python("from tercet.runtime.cli import main; main()", *arguments)


def test_every_flag_reaches_its_key(user):
    result = tercet(
        *("config", "--mode", "llm", "--model", "ollama/a", "--state-dir", "s"),
        *("--store", "memory", "--host", "::1", "--port", "0", "--allow-anonymous"),
        *("--public-url", "https://a.test/"),
    )
    shown = tomllib.loads(result.stdout)
    assert (shown["mode"], shown["model"], shown["store"]) == ("llm", "ollama/a", "memory")
    assert shown["state_dir"] == str(user.folder / "s")
    server = {"host": "::1", "port": 0, "allow_anonymous": True, "public_url": "https://a.test/"}
    assert server.items() <= shown["server"].items()
    assert tomllib.loads(tercet("config", "--agent", "a:b").stdout)["agent"] == "a:b"


def test_a_flag_that_is_not_given_overrides_nothing(user):
    user.write("tercet.toml", "[server]\nallow_anonymous = true")
    assert tomllib.loads(tercet("config").stdout)["server"]["allow_anonymous"] is True


def test_config_names_its_files_and_hides_every_secret(user):
    dotenv = user.write(".env", "DEEPSEEK_API_KEY=s3cret-1\nTERCET_OPERATOR_TOKEN=s3cret-2")
    named = user.write(
        "other.toml",
        '[server]\ntoken = "s3cret-3"\ntokens.ann = "s3cret-4"\n'
        '[providers.mine]\nbase_url = "http://me:s3cret@127.0.0.1:9/v1?key=s3cret"',
    )
    output = tercet("config", "--config", "other.toml").stdout
    assert output.startswith(f'# Read "{named}"\n# Read "{dotenv}"\n')
    assert "s3cret" not in output
    providers = tomllib.loads(output)["providers"]
    assert providers["deepseek"]["api_key"] == "<hidden secret>"
    assert providers["mine"]["base_url"] == "http://127.0.0.1:9/v1"


def test_what_config_prints_reads_back_as_the_same_settings(user):
    user.write("tercet.toml", 'agent = "a.py:b"\nsystem_prompt = "你好\\n\\"\\u001b\\\\"')
    printed = tercet("config").stdout
    user.write("tercet.toml", printed)
    assert tomllib.loads(tercet("config").stdout) == tomllib.loads(printed)
    assert tomllib.loads(printed)["system_prompt"] == '你好\n"\x1b\\'


def test_a_saved_placeholder_never_becomes_a_token(user):
    user.write("tercet.toml", 'server.token = "s3cret"')
    user.write("tercet.toml", tercet("config").stdout)
    assert "server.token: is the placeholder" in tercet("config").stderr


@pytest.mark.parametrize("command", ["config", "serve"])
def test_bad_settings_exit_2_with_one_line(user, command):
    path = user.write("tercet.toml", "[server]\nprot = 1")
    result = tercet(command)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == f"Error: {path}: server.prot: unknown key; did you mean `port`?\n"


def test_the_version_is_the_installed_packages(user, monkeypatch):
    user.write("tercet-9.9.dist-info/METADATA", "Name: tercet\nVersion: 9.9\n")
    monkeypatch.syspath_prepend(user.folder)
    assert tercet("--version").stdout == "tercet 9.9\n"


def test_the_command_loads_no_slow_library_before_it_knows_its_job():
    loaded = python("import sys, tercet.runtime.cli; print(*sys.modules)").stdout.split()
    assert "click" in loaded
    assert {"structlog", "httpx2", "hypercorn", "dotenv"}.isdisjoint(loaded)


def test_serve_refuses_a_missing_agent_in_one_line():
    result = tercet_process(*SERVE, "--agent", "gone.py:run")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: cannot load ")
    assert result.stderr.count("\n") == 1


def test_serve_exits_1_without_a_traceback_when_it_cannot_start():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = tercet_process(*SERVE, "--mode", "echo", "--port", port)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert "Traceback" not in result.stderr


def test_serve_logs_a_crash_in_the_users_module_with_secrets_blanked(user, monkeypatch):
    monkeypatch.setenv("TERCET_TOKEN", "s3cret")
    user.write("mine.py", "import os\nraise KeyError(os.environ['TERCET_TOKEN'])")
    result = tercet_process(*SERVE, "--agent", "mine:run")
    trace = json.loads(result.stderr.splitlines()[-1])["exception"]
    assert result.returncode == 1
    assert 'mine.py", line 2' in trace
    assert "KeyError: '***'" in trace
