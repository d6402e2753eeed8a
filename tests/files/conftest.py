import os

import pytest

from support.tool_context import RecordingContext
from tercet.actors.agent.files import Workspace


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def put(root):
    def put(name, content=""):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put


@pytest.fixture
def context(root):
    protected = [root / "state", root / "conf/mine.toml"]
    environment = {"PATH": os.environ["PATH"], "GREETING": "hello"}
    return RecordingContext(Workspace(root, protected=protected, environment=environment))
