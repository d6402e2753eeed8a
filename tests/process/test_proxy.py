"""The nginx configuration of the manual, in front of the real server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest

from support.a2a import Client, outline
from support.process import PUPPET, eventually

MANUAL = Path(__file__).parents[2] / "docs" / "server.md"
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
PUBLIC = "http://agent.test/agents/one"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")

pytestmark = pytest.mark.skipif(
    not (NGINX or os.environ.get("CI")), reason="nginx is not installed"
)


@pytest.fixture(params=["", "/"], ids=["prefix kept", "prefix stripped"])
def socket(request, serve, tmp_path_factory):
    server = serve("--agent", PUPPET, "--public-url", PUBLIC, env={"TERCET_TOKEN": "token-a"})
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:7310", server.url + request.param)
    folder = tmp_path_factory.mktemp("nginx")  # A socket's path must be short.
    (folder / "conf").write_text(
        "daemon off; master_process off; pid pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path {name};" for name in TEMPORARY)
        + f"server {{ listen unix:{folder}/socket; {location} }} }}"
    )
    with subprocess.Popen([NGINX, "-e", "stderr", "-p", folder, "-c", "conf"]) as nginx:
        try:
            eventually((folder / "pid").exists)
            yield str(folder / "socket")
        finally:
            nginx.kill()


async def test_a_stream_passes_through_unbuffered(socket, tmp_path):
    transport = httpx2.AsyncHTTPTransport(uds=socket)
    async with httpx2.AsyncClient(transport=transport, base_url=PUBLIC, timeout=30) as http:
        card = (await http.get("/.well-known/agent-card.json")).json()
        assert card["url"] == f"{PUBLIC}/"
        client = Client(http, token="token-a")
        async with client.streaming(f"until {tmp_path / 'go'}") as events:
            task = await events.next()
            while outline([await events.next()]) != ["=before "]:
                pass
            (tmp_path / "go").touch()
            assert outline(await events.rest())[-2:] == ["=before after.", "completed"]
        assert (await http.get(f"/tasks/{task['id']}", headers=client.headers)).status_code == 200
