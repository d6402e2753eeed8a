"""What a user installs runs outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.a2a import reply

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_install_serves(tmp_path, serve, source):
    project, env = tmp_path / "project", tmp_path / "env"
    for name in "actors", "runtime", "transports":
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, project)
    pip = (sys.executable, "-m", "pip", "--quiet")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", ".", cwd=project)
        (target,) = project.glob("*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
        for step in ("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All"):
            run(*git, *step, cwd=project)
        target = f"git+{project.as_uri()}"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", env, target, cwd=tmp_path)
    assert len(list(env.glob("tercet/*/py.typed"))) == 3
    installed = {path.relative_to(env / "tercet") for path in (env / "tercet").rglob("*.py")}
    written = {path.relative_to(project) for path in project.glob("[art]*/**/*.py")}
    assert installed == written
    shutil.rmtree(project)

    # With `-S`, this environment lends its libraries but not its link to the checkout.
    launcher = tmp_path / "tercet"
    path = f"{env}:{sysconfig.get_path('purelib')}"
    launcher.write_text(
        f'#!/bin/sh\nPYTHONPATH="{path}" exec "{sys.executable}" -S "{env}/bin/tercet" "$@"'
    )
    launcher.chmod(0o700)
    assert run(launcher, "--version", cwd=tmp_path).startswith("tercet 0.")
    async with serve("--mode", "echo", command=launcher).client() as client:
        assert reply(await client.send("hi")) == "hi"
