"""What is particular to `a2a-sdk` 0.3, whose objects are pydantic models."""

from a2a import types
from a2a.client.errors import A2AClientJSONRPCError
from a2a.utils import get_text_parts as get_text_parts

FILE_FIELDS = {"raw": "bytes", "url": "uri", "filename": "name", "media_type": "mime_type"}


def sdk_part(part):
    if "text" in part:
        return types.TextPart(**part)
    if "data" in part:
        return types.DataPart(**part)
    file = {theirs: part[ours] for ours, theirs in FILE_FIELDS.items() if ours in part}
    return types.FilePart(file=file, metadata=part.get("metadata"))


def user_message(parts, **ids):
    return types.Message(role=types.Role.user, parts=[sdk_part(part) for part in parts], **ids)


def send(client, message):
    return client.send_message(message)


def subscribe(client, id):
    return client.resubscribe(types.TaskIdParams(id=id))


def get(client, id, history_length):
    return client.get_task(types.TaskQueryParams(id=id, history_length=history_length))


def cancel(client, id):
    return client.cancel_task(types.TaskIdParams(id=id))


def list_tasks(client, **filters):
    raise NotImplementedError("A2A 0.3 cannot list tasks over JSON-RPC")


def extended_card(client):
    return client.get_card()


def event_of(item):
    if isinstance(item, types.Message):
        return item
    task, update = item
    return update or task


def error_code(error):
    return error.error.code if isinstance(error, A2AClientJSONRPCError) else None


def plain_state(state):
    return state.value


def plain_role(role):
    return role.value


def plain_part(part):
    fields = part.model_dump(by_alias=False, exclude_none=True)
    del fields["kind"]
    file = fields.pop("file", {})
    return fields | {ours: file[theirs] for ours, theirs in FILE_FIELDS.items() if theirs in file}


def plain_metadata(holder):
    return holder.metadata or {}


def plain_access(card):
    schemes = [card.security_schemes[name].root for need in card.security or [] for name in need]
    return {
        "url": card.url,
        "extended_card": bool(card.supports_authenticated_extended_card),
        "bearer": any(s.type == "http" and s.scheme.lower() == "bearer" for s in schemes),
    }
