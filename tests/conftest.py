import os

import hypothesis
import pytest

pytest_plugins = ["support.process"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch):
    """No test sees the developer's keys, and a model that a test forgot to name is on loopback."""
    for name in list(os.environ):
        if name.startswith(("TERCET_", "DEEPSEEK_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DEEPSEEK_BASE_URL", "http://127.0.0.1:9")
