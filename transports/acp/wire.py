"""The shapes of ACP version 1 that Tercet uses. Unknown fields are ignored on input."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from tercet.actors.activity import ToolKind

VERSION = 1

AUTH_REQUIRED = -32000
NOT_FOUND = -32002
CANCELLED = -32800

Marker = dict[str, Any] | None
"""A capability: `{}` is yes, and absent is no."""

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]


class Wire(Struct, rename="camel", omit_defaults=True):
    pass


# Content.


class Text(Wire, tag="text"):
    text: str


class Image(Wire, tag="image"):
    data: bytes
    mime_type: str


class ResourceLink(Wire, tag="resource_link"):
    uri: str
    name: str
    mime_type: str | None = None


class ResourceContents(Wire):
    uri: str
    text: str | None = None
    blob: bytes | None = None
    mime_type: str | None = None


class Resource(Wire, tag="resource"):
    resource: ResourceContents


Block = Text | Image | ResourceLink | Resource


# What the editor asks.


class FileSystem(Wire):
    read_text_file: bool | None = None
    write_text_file: bool | None = None


class ClientCapabilities(Wire):
    fs: FileSystem | None = None
    session: Marker = None
    subagents: Marker = None
    auth: Marker = None
    elicitation: Marker = None
    meta: Marker = field(default=None, name="_meta")

    @property
    def notices(self) -> bool:
        return (self.session or {}).get("notices") is not None

    @property
    def forms(self) -> bool:
        return (self.elicitation or {}).get("form") is not None

    @property
    def terminal_auth(self) -> bool:
        return (self.auth or {}).get("terminal") is True

    @property
    def terminal_output(self) -> bool:
        return (self.meta or {}).get("terminal_output") is True


class Initialize(Wire):
    protocol_version: Annotated[int, Meta(ge=0)]
    client_capabilities: ClientCapabilities | None = None


class Authenticate(Wire):
    method_id: str


class Variable(Wire):
    name: str
    value: str


class McpServer(Wire):
    name: str
    type: str | None = None
    command: str | None = None
    args: list[str] = []
    env: list[Variable] = []
    url: str | None = None
    headers: list[Variable] = []


class NewSession(Wire, kw_only=True):
    cwd: str
    mcp_servers: list[McpServer] | None = None
    additional_directories: list[str] | None = None
    system_prompt: Any = None


class LoadSession(NewSession):
    session_id: str


class OfSession(Wire):
    session_id: str


class ListSessions(Wire):
    cwd: str | None = None
    cursor: str | None = None


class SetTitle(OfSession):
    title: Annotated[str, Meta(max_length=1000)]


class SetConfigOption(OfSession):
    config_id: str
    value: str


class Prompt(OfSession):
    prompt: list[Block]


# What the agent answers.


class Choice(Wire):
    value: str
    name: str
    description: str | None = None


class ChoiceGroup(Wire):
    group: str
    name: str
    options: list[Choice]


class Select(Wire, tag="select"):
    id: str
    name: str
    category: str
    current_value: str
    options: list[Choice] | list[ChoiceGroup]


class SessionInfo(Wire):
    session_id: str
    cwd: str
    updated_at: str
    title: str | None = None


# What the agent tells.


class Update(Wire, tag_field="sessionUpdate"):
    pass


class Chunk(Update):
    content: Block
    message_id: str


class UserChunk(Chunk, tag="user_message_chunk"):
    pass


class MessageChunk(Chunk, tag="agent_message_chunk"):
    pass


class ThoughtChunk(Chunk, tag="agent_thought_chunk"):
    pass


class Content(Wire, tag="content"):
    content: Block


class Diff(Wire, tag="diff"):
    path: str
    old_text: str | None
    new_text: str


class Terminal(Wire, tag="terminal"):
    terminal_id: str


class Location(Wire):
    path: str


class ToolCallFields(Wire):
    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: ToolKind | None = None
    status: Literal["pending", "in_progress", "completed", "failed"] | None = None
    content: list[Content | Diff | Terminal] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    meta: Marker = field(default=None, name="_meta")


class ToolCall(ToolCallFields, tag_field="sessionUpdate", tag="tool_call"):
    pass


class ToolCallUpdate(ToolCallFields, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class PlanEntry(Wire):
    content: str
    priority: str
    status: str


class Plan(Update, tag="plan"):
    entries: list[PlanEntry]


class Command(Wire):
    name: str
    description: str
    input: dict[str, str] | None = None


class Commands(Update, tag="available_commands_update"):
    available_commands: list[Command]


class ConfigOptions(Update, tag="config_option_update"):
    config_options: list[Select]


class Usage(Update, tag="usage_update"):
    used: int
    size: int


class Title(Update, tag="session_info_update"):
    title: str


class Notice(Update, tag="notice"):
    severity: str
    title: str


class Subagent(Update, tag="subagent_update"):
    session_id: str
    state: dict[str, Any]
    title: str | None = None


class SessionMessage(Update, tag="session_message"):
    message_id: str
    sender_session_id: str
    recipient_session_id: str
    content: list[Block]


AnyUpdate = Update | ToolCall | ToolCallUpdate


class Notification(Wire):
    session_id: str
    update: AnyUpdate


# What the agent asks.


class PermissionOption(Wire):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once"]


class RequestPermission(Wire):
    session_id: str
    tool_call: ToolCallFields
    options: list[PermissionOption]


class Outcome(Wire):
    outcome: str
    option_id: str | None = None


class Permission(Wire):
    outcome: Outcome


class Elicited(Wire):
    action: str
    content: Marker = None


class FileContent(Wire):
    content: str
