"""The files of schemas/, made from the model: JSON Schema for each message, and AsyncAPI."""

import json
from typing import NamedTuple, get_args

import yaml
from msgspec import Struct

from berth.model import events, limits, topics
from berth.model.config import Config
from berth.model.decisions import Admitted, Decision, Evicted
from berth.model.node_admissions import NodeAdmissions, NodeAdmissionsIndex
from berth.model.output import OutputRead, OutputRequested
from berth.model.replies import Answered
from berth.model.rounds import RoundReport
from berth.model.status import QueueStatus
from berth.model.summaries import ClassSummary, QueueSummary
from berth.wire.events import InvalidNotice
from berth.wire.json_schema import Schema, description_of, schema_of


class Channel(NamedTuple):
    description: str
    messages: tuple[type[Struct], ...]
    # The service that reads or writes it, and which of the two it does.
    service: str
    action: str


def _input(topic: str, description: str) -> Channel:
    kinds = tuple(kind for kind, home in topics.TOPIC_OF_EVENT.items() if home == topic)
    if topic == topics.CONFIG:
        kinds += (events.Held, events.Released)
    return Channel(description, kinds, "scheduler", "receive")


def _output(description: str, *kinds: type[Struct], service: str = "scheduler") -> Channel:
    return Channel(description, kinds, service, "send")


CHANNELS = {
    topics.CONFIG: _input(topics.CONFIG, "Written by operators. One partition."),
    topics.WORKLOADS: _input(topics.WORKLOADS, "Written by producers. Key by id to keep order."),
    topics.TENANT_PREFIX + "{tenant}": _input(topics.WORKLOADS, "The same, for one tenant."),
    topics.REPORTS: _input(topics.REPORTS, "Written by downstream systems. Key by id."),
    topics.NODES: _input(topics.NODES, "Written by agents and the MQTT bridge. Key by node."),
    topics.DECISIONS: _output(
        "Every decision, once and in order, if read with isolation.level=read_committed. "
        "The headers `type` and `queue` repeat those fields.",
        *get_args(Decision),
    ),
    topics.ADMISSIONS: _output(
        "What holds resources now. Compacted and partitioned by id: a null value ends an entry. "
        "The headers `type` and `queue` are those of the decision.",
        Admitted,
        Evicted,
    ),
    topics.QUEUES: _output("Each queue's state. Compacted by queue.", QueueStatus),
    topics.ROUNDS: _output("What the scheduling rounds did.", RoundReport),
    topics.SUMMARIES: _output(
        "Figures by queue and by class. Compacted.", QueueSummary, ClassSummary, service="recorder"
    ),
    topics.REPLIES: _output("The answers to inputs that had a `requestId`, keyed by it.", Answered),
    topics.REPLIES_PREFIX + "{tenant}": _output("The same, for one tenant.", Answered),
    topics.OUTPUT_REQUESTS: Channel(
        "Written by whoever reads a job's output. The key must be the node.",
        (OutputRequested,),
        "agent",
        "receive",
    ),
    topics.OUTPUT: _output("Their answers, keyed by `requestId`.", OutputRead, service="agent"),
    topics.INVALID: _output("Messages that could not be used.", InvalidNotice, service="any"),
}


def schema_files() -> dict[str, str]:
    """The text of every file, by its name."""
    kinds = [kind for channel in CHANNELS.values() for kind in channel.messages]
    kinds += [events.Tick, NodeAdmissions, NodeAdmissionsIndex]
    schemas = {_tag(kind): schema_of(kind) for kind in kinds}
    schemas["config"] = schema_of(Config)
    files = {
        f"{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()
    }
    return files | {"asyncapi.yaml": yaml.safe_dump(_asyncapi(), sort_keys=False, width=100)}


def _tag(kind: type[Struct]) -> str:
    return str(kind.__struct_config__.tag)


def _asyncapi() -> Schema:
    channels, operations, messages = {}, {}, {}
    for topic, channel in CHANNELS.items():
        name = topic.replace(".{tenant}", "OfTenant").replace("-requests", "Requests")
        parameters: Schema = {"pool": {"description": "The pool's name.", "default": "berth"}}
        if "{tenant}" in topic:
            parameters["tenant"] = {"description": "The tenant that a queue names."}
        channels[name] = {
            "address": f"{{pool}}.{topic}",
            "description": channel.description,
            "parameters": parameters,
            "messages": {
                tag: {"$ref": f"#/components/messages/{tag}"} for tag in map(_tag, channel.messages)
            },
        }
        does = "reads" if channel.action == "receive" else "writes"
        who = "Any service" if channel.service == "any" else f"The {channel.service}"
        operations[f"{channel.action}{name[0].upper()}{name[1:]}"] = {
            "action": channel.action,
            "summary": f"{who} {does} this topic.",
            "channel": {"$ref": f"#/channels/{name}"},
        }
        for kind in channel.messages:
            messages[_tag(kind)] = {
                "name": _tag(kind),
                "summary": description_of(kind),
                "payload": {
                    "schemaFormat": "application/schema+json;version=draft-07",
                    "schema": {"$ref": f"./{_tag(kind)}.json"},
                },
            }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Berth",
            "version": str(limits.FORMAT_VERSION),
            "description": "The topics of one pool. Operations are named from Berth's side.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages},
    }
