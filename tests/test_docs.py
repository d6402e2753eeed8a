import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.process import clean_environment
from tercet.actors.lifecycle import TRANSITIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_every_example_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=clean_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_documented_lifecycle_is_the_real_one():
    section = (ROOT / "docs/a2a.md").read_text().split("| From | To |")[1].split("\n\n")[0]
    rows = re.findall(r"\| ([a-z-]+) \| (.+) \|", section)
    documented = {state: set(moves.split(", ")) for state, moves in rows}
    assert documented == {state: moves for state, moves in TRANSITIONS.items() if moves}
