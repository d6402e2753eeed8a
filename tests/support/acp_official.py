"""The official `agent-client-protocol` SDK in a subprocess, behind a synchronous interface.

`make test` installs it under `sys.prefix`. Where it is missing its tests skip, or fail if `CI` is
set.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.acp import Refusal, Updates

PACKAGES = Path(sys.prefix) / "peers" / "acp"
DRIVER = Path(__file__).parents[1] / "peers" / "acp_driver.py"


class Sdk:
    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-S", DRIVER],
            env=os.environ | {"PYTHONPATH": str(PACKAGES)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def __call__(self, name, *arguments):
        """A method of the driver's."""
        print(json.dumps([name, arguments], default=str), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            code, message, trace = reply["error"]
            refusal = Refusal({"code": code, "message": message})
            refusal.add_note(trace)
            raise refusal
        return reply["result"]


class OfficialEditor:
    """One connection of the SDK's. `updates` and `asked` are those of the last call."""

    def __init__(self, sdk, name, capabilities):
        self._sdk, self._name = sdk, name
        self.agent = self.call("initialize", protocol_version=1, client_capabilities=capabilities)

    def call(self, method, choices=(), **arguments):
        reply = self._sdk("call", self._name, method, arguments, dict(choices))
        self.updates, self.asked = Updates(reply["updates"]), reply["asked"]
        return reply["result"]

    def new(self, cwd, **more):
        self.id = self.call("new_session", cwd=cwd, **more)["sessionId"]

    def choose(self, option, value):
        answer = self.call("set_config_option", session_id=self.id, config_id=option, value=value)
        return {each["id"]: each["currentValue"] for each in answer["configOptions"]}

    def prompt(self, text, *blocks, **choices):
        prompt = [{"type": "text", "text": text}, *blocks]
        return self.call("prompt", choices, session_id=self.id, prompt=prompt)["stopReason"]
