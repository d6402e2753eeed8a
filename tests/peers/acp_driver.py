"""The official ACP client. Each line of stdin names a method of `Driver`, and gets a line back."""

import asyncio
import json
import sys
import traceback
from contextlib import AsyncExitStack
from pathlib import Path

import acp
from acp import schema
from acp.ws.client import create_websocket_stream

# The SDK still keeps elicitation behind this flag, though the schema has it as stable.
WITH_FORMS = {"use_unstable_protocol": True}

SHAPES = {
    "initialize": schema.InitializeResponse,
    "authenticate": schema.AuthenticateResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/resume": schema.ResumeSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/close": schema.CloseSessionResponse,
    "session/delete": schema.DeleteSessionResponse,
    "session/set_title": schema.SetSessionTitleResponse,
    "session/set_config_option": schema.SetSessionConfigOptionResponse,
    "session/prompt": schema.PromptResponse,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "fs/read_text_file": schema.ReadTextFileRequest,
    "fs/write_text_file": schema.WriteTextFileRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


class User:
    """The editor's side: it notes what it is told, and answers as `choices` says."""

    def __init__(self):
        self.updates, self.asked, self.choices = [], [], {}

    def on_connect(self, agent):
        self.agent = agent

    async def session_update(self, session_id, update, **_):
        self.updates.append({"in": session_id, **plain(update)})
        if update.session_update == self.choices.get("cancel_at"):
            await self.agent.cancel(session_id)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append({"in": session_id, **plain(tool_call)})
        (option,) = [each for each in options if each.kind == self.choices["permission"]]
        outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        self.asked.append({"message": message})
        return schema.AcceptElicitationResponse(action="accept", content=self.choices["form"])

    async def read_text_file(self, session_id, path, **_):
        unsaved = self.choices.get("buffers", {})
        text = unsaved[path] if path in unsaved else Path(path).read_text()
        return schema.ReadTextFileResponse(content=text)

    async def write_text_file(self, session_id, path, content, **_):
        self.asked.append({"wrote": path})
        Path(path).write_text(content)


class Driver:
    def __init__(self):
        self._connections = {}

    async def check(self, messages):
        """Those that the SDK's models refuse, or of which they would lose anything."""
        return [
            [method, body]
            for method, body in messages
            if plain(SHAPES[method].model_validate(body)) != body
        ]

    async def spawn(self, name, command, env, cwd):
        stack, user = AsyncExitStack(), User()
        agent, process = await stack.enter_async_context(
            acp.spawn_agent_process(
                user, *command, env=env, cwd=cwd, transport_kwargs={"stderr": None}, **WITH_FORMS
            )
        )
        self._connections[name] = stack, user, agent
        return process.pid

    async def connect(self, name, url, token):
        stack, user = AsyncExitStack(), User()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        socket = await create_websocket_stream(url, headers=headers)
        agent = acp.connect_to_agent(user, socket, **WITH_FORMS)
        stack.push_async_callback(agent.close)
        self._connections[name] = stack, user, agent

    async def call(self, name, method, arguments, choices):
        _, user, agent = self._connections[name]
        user.updates, user.asked, user.choices = [], [], choices
        result = await getattr(agent, method)(**arguments)
        return {"result": plain(result), "updates": user.updates, "asked": user.asked}

    async def hang_up(self):
        while self._connections:
            await self._connections.popitem()[1][0].aclose()


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, arguments = json.loads(line)
        try:
            reply = {"result": await asyncio.wait_for(getattr(driver, name)(*arguments), 40)}
        except Exception as error:
            code = error.code if isinstance(error, acp.RequestError) else None
            reply = {"error": [code, str(error), traceback.format_exc()]}
        print(json.dumps(reply), flush=True)
    await driver.hang_up()


asyncio.run(main())
