"""An editor that speaks raw ACP to a runtime in this process.

It answers the agent's requests with `handlers`, by method, and leaves the others open. Whatever a
test is about, `check` holds all that was received to the protocol's rules of order.
"""

import itertools
import json
from contextlib import asynccontextmanager, suppress

import trio
import trio.testing

from tercet.actors.model import AssistantMessage, Completion, ReasoningDelta, Retrying, TextDelta
from tercet.actors.testing import ScriptedModel

PERMISSION = "session/request_permission"
ELICITATION = "elicitation/create"
READ, WRITE = "fs/read_text_file", "fs/write_text_file"
FORMS = {"elicitation": {"form": {}}}
SUBAGENTS = {"subagents": {}}

_STATE = {"available_commands_update", "session_info_update", "config_option_update"}
_GATES = {
    READ: ("fs", "readTextFile"),
    WRITE: ("fs", "writeTextFile"),
    ELICITATION: ("elicitation", "form"),
    "notice": ("session", "notices"),
    "subagent_update": ("subagents",),
    "session_message": ("subagents",),
}


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


def choose(option):
    return lambda _: {"outcome": {"outcome": "selected", "optionId": option}}


def text(words):
    return {"type": "text", "text": words}


class Updates(list):
    """Session updates, each with its session's id under `in`."""

    def of(self, kind):
        return [update for update in self if update["sessionUpdate"] == kind]

    def within(self, session_id):
        return Updates(update for update in self if update["in"] == session_id)

    def messages(self, kind="agent_message_chunk"):
        runs = itertools.groupby(self.of(kind), lambda chunk: chunk["messageId"])
        return ["".join(chunk["content"].get("text", "") for chunk in run) for _, run in runs]

    @property
    def said(self):
        return "".join(self.messages())

    @property
    def calls(self):
        """Each tool call as it stands after all its updates."""
        calls = {}
        for update in self:
            if "toolCallId" in update:
                calls.setdefault((update["in"], update["toolCallId"]), {}).update(update)
        return list(calls.values())


class Editor:
    def __init__(self, stream, cwd):
        self.stream, self.cwd = stream, str(cwd)
        self.frames, self.handlers, self.capabilities = [], {}, {}
        self._ids = itertools.count(1)
        self._sent = {}
        self._start = 0
        self._news = trio.Event()
        self._sending = trio.StrictFIFOLock()

    async def send(self, **frame):
        if "id" in frame and "method" in frame:
            self._sent[frame["id"]] = frame, len(self.frames)
        await self.send_line(json.dumps({"jsonrpc": "2.0", **frame}).encode())

    async def send_line(self, line):
        async with self._sending:
            await self.stream.send_all(line + b"\n")

    async def post(self, method, **params):
        """Send a request, and give its id."""
        await self.send(id=(id := next(self._ids)), method=method, params=params)
        return id

    async def until(self, find):
        with trio.fail_after(30):
            while not (found := find()):
                await self._news.wait()
        return found

    def responses(self, id):
        return [frame for frame in self.frames if "method" not in frame and frame["id"] == id]

    async def answer(self, id):
        (frame,) = await self.until(lambda: self.responses(id))
        if "error" in frame:
            raise Refusal(frame["error"])
        return frame["result"]

    async def ask(self, method, **params):
        return await self.answer(await self.post(method, **params))

    async def initialize(self, capabilities=()):
        self.capabilities = dict(capabilities)
        self.agent = await self.ask(
            "initialize", protocolVersion=1, clientCapabilities=self.capabilities
        )

    async def new(self, **setup):
        """Open a session, which the methods below then mean."""
        answer = await self.ask("session/new", **{"cwd": self.cwd, "mcpServers": [], **setup})
        self.id, self.options = answer["sessionId"], {o["id"]: o for o in answer["configOptions"]}
        return self.id

    async def load(self, id, method="session/load", **setup):
        self.id, self._start = id, len(self.frames)
        answer = await self.ask(method, **{"sessionId": id, "cwd": self.cwd, **setup})
        self.options = {option["id"]: option for option in answer["configOptions"]}

    async def set(self, option, value):
        answer = await self.ask(
            "session/set_config_option", sessionId=self.id, configId=option, value=value
        )
        self.options = {option["id"]: option for option in answer["configOptions"]}

    async def start(self, *prompt):
        self._start = len(self.frames)
        blocks = [text(block) if isinstance(block, str) else block for block in prompt or ["Go"]]
        return await self.post("session/prompt", sessionId=self.id, prompt=blocks)

    async def stop_reason(self, id):
        return (await self.answer(id))["stopReason"]

    async def prompt(self, *prompt):
        return await self.stop_reason(await self.start(*prompt))

    async def cancel(self):
        await self.send(method="session/cancel", params={"sessionId": self.id})

    async def listed(self, **filters):
        return (await self.ask("session/list", **filters))["sessions"]

    @property
    def updates(self):
        """Since the last prompt or load."""
        return self.updates_between(self._start, None)

    def updates_between(self, start, end):
        return Updates(
            {"in": frame["params"]["sessionId"], **frame["params"]["update"]}
            for frame in self.frames[start:end]
            if frame.get("method") == "session/update"
        )

    def position(self, id):
        return self.frames.index(*self.responses(id))

    def asked(self, method):
        return [frame for frame in self.frames if frame.get("method") == method]

    async def open_request(self, method):
        return (await self.until(lambda: self.asked(method)))[-1]

    @property
    def withdrawn(self):
        return [frame["params"]["requestId"] for frame in self.asked("$/cancel_request")]

    async def read(self):
        buffer = b""
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            async for data in self.stream:
                *lines, buffer = (buffer + data).split(b"\n")
                for line in lines:
                    self.frames.append(frame := json.loads(line.decode()))
                    if "id" in frame and frame.get("method") in self.handlers:
                        await self._serve(frame)
                self._news.set()
                self._news = trio.Event()

    async def _serve(self, frame):
        try:
            result = self.handlers[frame["method"]](frame["params"])
        except LookupError:
            return await self.send(id=frame["id"], error={"code": -32002, "message": "Not here"})
        await self.send(id=frame["id"], result=result)

    def check(self):
        """Gives every result and all params with their method, to have their shapes checked."""
        known, calls, parents, shapes = set(), set(), {}, []
        for position, frame in enumerate(self.frames):
            assert frame["jsonrpc"] == "2.0"
            if "method" not in frame:
                assert ("result" in frame) != ("error" in frame)
                assert "\n" not in frame.get("error", {}).get("message", "")
                assert frame["id"] is None or len(self.responses(frame["id"])) == 1
                if "result" in frame:
                    request = self._sent[frame["id"]][0]
                    shapes.append((request["method"], frame["result"]))
                    known.add({**request.get("params", {}), **frame["result"]}.get("sessionId"))
                continue
            shapes.append((frame["method"], params := frame["params"]))
            update = params.get("update", {})
            kind, id = update.get("sessionUpdate", frame["method"]), params.get("sessionId")
            self._check_offered(kind)
            if id is None:
                continue
            causes = self._open_for(parents.get(id, id), position)
            assert id in known or causes, "a session was named too early"
            assert kind in _STATE or causes & {"session/prompt", "session/load"}, frame
            if kind == "subagent_update":
                known.add(update["sessionId"])
                parents[update["sessionId"]] = parents.get(id, id)
            if "session/load" in causes:
                calls.discard((id, update.get("toolCallId")))
            if call := update.get("toolCallId") or params.get("toolCall", {}).get("toolCallId"):
                assert ((id, call) in calls) == (kind != "tool_call"), frame
                calls.add((id, call))
        return shapes

    def _check_offered(self, kind):
        offered = self.capabilities
        for key in _GATES.get(kind, ()):
            offered = offered.get(key)
            assert offered not in (None, False), f"{kind} was not offered"

    def _open_for(self, session_id, position):
        """The methods of the requests about this session that were then unanswered."""
        answered = {frame["id"] for frame in self.frames[:position] if "method" not in frame}
        return {
            frame["method"]
            for id, (frame, sent_at) in self._sent.items()
            if sent_at <= position
            and id not in answered
            and frame.get("params", {}).get("sessionId") == session_id
        }


@asynccontextmanager
async def open_editor(serve, cwd):
    """`serve` is given the agent's end of the stream. `editor.gone` is set once it has returned."""
    ours, theirs = trio.testing.memory_stream_pair()
    editor = Editor(ours, cwd)
    editor.gone = trio.Event()

    async def run():
        async with theirs:
            await serve(theirs)
        editor.gone.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        nursery.start_soon(editor.read)
        try:
            yield editor
        finally:
            await ours.aclose()


class Stream:
    """A line of a `StreamingModel`'s script: text, `Thinks`, `RETRY`, `HANG` or an exception."""

    def __init__(self, *events):
        self.events = events


Thinks = ReasoningDelta
RETRY = Retrying("The stream broke.", 0)
HANG = object()


class StreamingModel(ScriptedModel):
    async def complete(self, prompt, listener=None):
        if not (self.script and isinstance(self.script[0], Stream)):
            return await super().complete(prompt, listener)
        self.prompts.append(prompt)
        said = ""
        for event in self.script.popleft().events:
            if event is HANG:
                await trio.sleep_forever()
            if isinstance(event, Exception):
                raise event
            if event is RETRY:
                said = ""
            elif isinstance(event, str):
                said, event = said + event, TextDelta(event)
            await listener(event)
        return Completion(AssistantMessage(said))
