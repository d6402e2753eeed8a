import json
import sys
import traceback

import pytest

from support.user import isolated_user  # noqa: F401
from tercet.runtime.agent_loader import load_agent
from tercet.runtime.settings import SettingsError

AGENTS = """
import functools

async def shout(turn): return turn.upper()
async def suffix(end, turn): return turn.upper() + end
async def needy(turn, other): ...
async def yields(turn): yield turn
def blocking(turn): ...

class Bot:
    async def __call__(self, turn): return turn.upper()
    async def answer(self, turn): return turn.upper()

bot = Bot()
partial = functools.partial(suffix, "")
wrapped = functools.wraps(shout)(lambda turn: shout(turn))
"""


@pytest.fixture(autouse=True)
def forget_the_users_modules(user, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(user.folder) in repr(sys.modules[name]):
            del sys.modules[name]


@pytest.mark.parametrize("source", ["my_bots", "my_bots.py"])
@pytest.mark.parametrize("name", ["shout", "bot", "bot.answer", "partial", "wrapped"])
async def test_any_async_callable_in_the_current_folder_is_found(user, source, name):
    user.write("my_bots.py", AGENTS)
    assert await load_agent(f"{source}:{name}")("hi") == "HI"


async def test_a_file_may_import_its_siblings_and_define_dataclasses(user):
    user.write("bots/my_words.py", "GREETING = 'hello'")
    path = user.write(
        "bots/my-agent.py",
        "from __future__ import annotations\n"
        "import dataclasses, my_words\n"
        "@dataclasses.dataclass\n"
        "class Reply:\n"
        "    text: str\n"
        "async def run(turn): return Reply(my_words.GREETING).text\n",
    )
    assert await load_agent(f"{path}:run")(None) == "hello"
    assert load_agent(f"{path}:run") is load_agent(f"{path}:run")


async def test_a_file_named_like_a_loaded_module_does_not_replace_it(user):
    user.write("json.py", AGENTS)
    assert await load_agent("json.py:shout")("hi") == "HI"
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("my_bots", "write it as MODULE:FUNCTION"),
        ("my_bots.py:", "write it as MODULE:FUNCTION"),
        ("./my_bots:shout", "write it as MODULE:FUNCTION"),
        ("my_bot:shout", "no module `my_bot` .* did you mean `my_bots`"),
        ("my_pack.iner:shout", "no module `my_pack.iner` .* did you mean `my_pack.inner`"),
        ("my_bot.py:shout", "there is no file .*my_bot.py; did you mean `my_bots.py`"),
        ("my_bots:shuot", "my_bots.py has no `shuot`; did you mean `shout`"),
        ("my_bots:blocking", "not an async function"),
        ("my_bots:Bot", "not an async function"),
        ("my_bots:yields", "yields; an agent replies with"),
        ("my_bots:needy", "must take one argument"),
    ],
)
def test_a_spec_that_leads_to_no_agent_says_why(user, spec, complaint):
    user.write("my_bots.py", AGENTS)
    user.write("my_pack/__init__.py", "")
    user.write("my_pack/inner.py", AGENTS)
    with pytest.raises(SettingsError, match=complaint):
        load_agent(spec)


@pytest.mark.parametrize("spec", ["my_broken:run", "my_broken.py:run"])
@pytest.mark.parametrize(
    ("line", "kind"), [("1 / 0", ZeroDivisionError), ("import my_broke", ModuleNotFoundError)]
)
def test_an_error_in_the_users_module_keeps_its_traceback(user, spec, line, kind):
    path = user.write("my_broken.py", f"\n{line}")
    with pytest.raises(kind) as caught:
        load_agent(spec)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno) == (str(path), 2)
    assert "my_broken" not in sys.modules
