"""The official `a2a-sdk` clients, each in a subprocess, behind one synchronous interface.

    with OfficialClient("0.3", server.url) as client:
        task = client.send("hello")
        assert (task["state"], task["text"]) == ("completed", "hello")

The SDK is slow to import, so share one client between tests and `connect` it to each
server. A token goes through the SDK's `AuthInterceptor`, which sends it only if the card asks for
one. A call that takes over 30 s raises `PeerError` with the name "TimeoutError".

Results are dicts made from the SDK's parsed objects, with the same keys in both versions:

    card      name, description, version, url, streaming, extended_card, bearer (three booleans),
              input_modes, output_modes, skills [{id, name, description, tags}]
    task      kind="task", id, context_id, state ("input-required"), status_text,
              text (of the first artifact), artifacts, history [message], metadata
    message   kind="message", id, role ("user", "agent"), context_id, task_id, text, parts, metadata
    artifact  id, name, text, parts, metadata
    part      one of text, data, raw (base64) or url; where set, filename, media_type and metadata
    event     a task, a message, or an update with task_id, context_id and:
              kind="status", state, status_text, final (None in 1.0, which has no such field)
              kind="artifact", append, last_chunk and the keys of an artifact

Each `text` joins the text parts with newlines, as the SDK does. In 1.0, numbers within data and
metadata come back as floats. In 0.3, only file parts have a filename and a media type.

The two SDKs cannot share an environment, so `make test` installs each in a folder of its own under
`sys.prefix`. Where one is missing its tests skip, or fail if `CI` is set.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

VERSIONS = ("1.0", "0.3")
DRIVER = Path(__file__).parents[1] / "peers" / "driver.py"


def sdk_packages(version):
    packages = Path(sys.prefix) / "peers" / f"a2a-{version}"
    if not (packages / "a2a").is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"a2a-sdk for A2A {version} is not in {packages}; `make test` installs it")
    return packages


class PeerError(Exception):
    """The SDK raised an error of the class `name`.

    `code` is the JSON-RPC code and `http_status` a refusing HTTP status; each may be None.
    """

    def __init__(self, name, message, code, http_status, trace):
        super().__init__(f"{name}: {message}")
        self.name = name
        self.message = message
        self.code = code
        self.http_status = http_status
        self.add_note(trace)


class OfficialClient:
    def __init__(self, version, base_url=None, token=None):
        self.version = version
        self._first_server = base_url, token

    def __enter__(self):
        packages = sdk_packages(self.version)
        self._process = subprocess.Popen(
            # -S hides this environment's packages, so the SDK sees only what it asked for.
            [sys.executable, "-S", DRIVER, "sdk_" + self.version.replace(".", "_")],
            env=os.environ | {"PYTHONPATH": str(packages)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        base_url, token = self._first_server
        if base_url:
            try:
                self.connect(base_url, token)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.communicate()

    def connect(self, base_url, token=None):
        """Drop the connections to the last server, and resolve this one's card."""
        self._call("connect", base_url=base_url, token=token)

    def card(self):
        return self._call("card")

    def extended_card(self):
        """Where the card declares none, the SDK returns the public card without asking."""
        return self._call("extended_card")

    def send(self, text, *, context_id=None, task_id=None, blocking=True, parts=None):
        """Returns a task or a message. `parts` follow the text, which may be None."""
        ids = {"context_id": context_id, "task_id": task_id}
        return self._call("send", text=text, parts=parts, blocking=blocking, **ids)

    def stream(self, text, *, context_id=None, task_id=None, parts=None, max_events=None):
        """Returns the events once the stream ends, or hangs up after `max_events`."""
        ids = {"context_id": context_id, "task_id": task_id}
        return self._call("stream", text=text, parts=parts, max_events=max_events, **ids)

    def subscribe(self, id, *, max_events=None):
        """Like `stream`, for a task that exists."""
        return self._call("subscribe", id=id, max_events=max_events)

    def get(self, id, history_length=None):
        return self._call("get", id=id, history_length=history_length)

    def cancel(self, id):
        return self._call("cancel", id=id)

    def list(self, **filters):
        """Returns {tasks, next_page_token, page_size, total_size}; 1.0 only.

        Filters: context_id, state, status_timestamp_after (RFC 3339), page_size, page_token,
        history_length, include_artifacts.
        """
        return self._call("list", **filters)

    def _call(self, call, **arguments):
        print(json.dumps({"call": call, "arguments": arguments}), file=self._process.stdin)
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        assert line, f"the A2A {self.version} peer exited; its traceback is on stderr"
        reply = json.loads(line)
        if "error" in reply:
            raise PeerError(**reply["error"])
        return reply["result"]
