"""What is particular to `a2a-sdk` 1.x, whose objects are protobuf messages."""

from a2a import types
from a2a.helpers import get_text_parts as get_text_parts
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP
from google.protobuf.json_format import MessageToDict, ParseDict


def user_message(parts, **ids):
    parts = [ParseDict(part, types.Part()) for part in parts]
    return types.Message(role=types.Role.ROLE_USER, parts=parts, **ids)


def send(client, message):
    return client.send_message(types.SendMessageRequest(message=message))


def subscribe(client, id):
    return client.subscribe(types.SubscribeToTaskRequest(id=id))


def get(client, id, history_length):
    return client.get_task(types.GetTaskRequest(id=id, history_length=history_length))


def cancel(client, id):
    return client.cancel_task(types.CancelTaskRequest(id=id))


def list_tasks(client, state=None, **filters):
    if state:
        filters["status"] = "TASK_STATE_" + state.upper().replace("-", "_")
    return client.list_tasks(ParseDict(filters, types.ListTasksRequest()))


def extended_card(client):
    return client.get_extended_agent_card(types.GetExtendedAgentCardRequest())


def event_of(response):
    return getattr(response, response.WhichOneof("payload"))


def error_code(error):
    return JSON_RPC_ERROR_CODE_MAP.get(type(error))


def plain_state(state):
    return types.TaskState.Name(state).removeprefix("TASK_STATE_").lower().replace("_", "-")


def plain_role(role):
    return types.Role.Name(role).removeprefix("ROLE_").lower()


def plain_part(part):
    return MessageToDict(part, preserving_proto_field_name=True)


def plain_metadata(holder):
    return MessageToDict(holder.metadata)


def plain_access(card):
    schemes = [
        card.security_schemes[name] for need in card.security_requirements for name in need.schemes
    ]
    return {
        "url": card.supported_interfaces[0].url,
        "extended_card": card.capabilities.extended_agent_card,
        "bearer": any(s.http_auth_security_scheme.scheme.lower() == "bearer" for s in schemes),
    }
