"""A user with an empty home, folder and environment, for tests that read settings."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import pytest


@dataclass
class User:
    home: Path
    folder: Path

    @property
    def own_file(self):
        return platformdirs.user_config_path("tercet", appauthor=False) / "tercet.toml"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


@pytest.fixture(autouse=True, name="user")
def isolated_user(tmp_path, monkeypatch):
    """Importing this into a test module applies it to each test there."""
    user = User(tmp_path / "home", tmp_path / "project")
    user.home.mkdir()
    user.folder.mkdir()
    for name in list(os.environ):
        if name.startswith(("XDG_", "TERCET_", "DEEPSEEK_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.chdir(user.folder)
    return user
