"""The files of schemas/, made from the model: JSON Schema for each message, and AsyncAPI."""

import inspect as reflection
import json
from typing import Any, NamedTuple, get_args

import msgspec
import yaml
from msgspec import Struct, inspect

from berth.model import events, limits, topics
from berth.model.config import Config
from berth.model.decisions import Admitted, Decision, Evicted, Output
from berth.model.host_stats import HostStats
from berth.model.node_admissions import NodeAdmissions, NodeAdmissionsIndex
from berth.model.output import OutputRead, OutputRequested
from berth.model.quantity import Resources
from berth.model.replies import Answered
from berth.model.rounds import RoundReport
from berth.model.status import QueueStatus
from berth.model.summaries import ClassSummary, QueueSummary
from berth.wire.codec import encode
from berth.wire.events import InvalidNotice

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"
_QUANTITY = {
    "description": 'A Kubernetes quantity, such as 2, 0.5, "500m" or "16Gi".',
    "type": ["number", "string"],
    "minimum": 0,
    "maximum": limits.MAX_AMOUNT,
    "pattern": r"^\s*\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE])?\s*$",
}
_AMOUNT = {
    "description": "In the base unit: cores, bytes, devices.",
    "type": "number",
    "minimum": 0,
}
_KEYWORDS = {
    inspect.IntType: ("integer", {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum"}),
    inspect.FloatType: ("number", {"ge": "minimum", "le": "maximum"}),
    inspect.StrType: (
        "string",
        {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"},
    ),
    inspect.BoolType: ("boolean", {}),
    inspect.NoneType: ("null", {}),
}
_ONE_FORM_OF_REQUESTS = [
    {"required": ["requests"], "properties": {"requests": {"type": "object"}}},
    {"required": ["podSets"], "properties": {"podSets": {"minItems": 1}}},
]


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


def schema_of(kind: type[Struct]) -> Schema:
    writer = SchemaWriter(is_input=not issubclass(kind, Output))
    title = kind.__struct_config__.tag or "config"
    schema = {"$schema": _DRAFT, "title": title, **writer.inline(kind)}
    return schema | ({"definitions": writer.definitions} if writer.definitions else {})


def _tag(kind: type[Struct]) -> str:
    return str(kind.__struct_config__.tag)


def _description(kind: type[Struct]) -> str:
    return " ".join(reflection.cleandoc(kind.__doc__ or "").split())


class SchemaWriter:
    """msgspec's own generator can write neither an amount nor a payload as a default."""

    def __init__(self, *, is_input: bool, base: str = "#/definitions/", suffix: str = "") -> None:
        self.definitions: dict[str, Schema] = {}
        self._base, self._suffix = base, suffix
        # Inputs are strict. An output must still pass once a later release has added to it.
        self._is_input = is_input
        # In a config, unknown fields are refused and an empty section stands for its defaults.
        self._in_config = False
        # In a node's stats, any part may be left out.
        self._in_stats = False

    def of(self, kind: Any) -> Schema:
        return self._type(inspect.type_info(kind))

    def inline(self, kind: type[Struct]) -> Schema:
        root = inspect.type_info(kind)
        assert isinstance(root, inspect.StructType)
        return self._struct(root)

    def _struct(self, kind: inspect.StructType) -> Schema:
        outside = self._in_config, self._in_stats
        self._in_config |= kind.cls is Config and self._is_input
        self._in_stats |= kind.cls is HostStats
        properties: Schema = {"type": {"const": kind.tag}} if kind.tag else {}
        required = list(properties)
        for field in kind.fields:
            properties[field.encode_name] = self._field(field)
            if field.required and not self._in_stats:
                required.append(field.encode_name)
        if kind.tag:
            properties["v"] = {"const": limits.FORMAT_VERSION, "default": limits.FORMAT_VERSION}

        schema: Schema = {"description": text} if (text := _description(kind.cls)) else {}
        schema |= {"type": "object", "properties": properties}
        if required:
            schema["required"] = required
        if self._in_config:
            schema["additionalProperties"] = False
        if issubclass(kind.cls, events.Submission):
            schema["oneOf"] = _ONE_FORM_OF_REQUESTS
        self._in_config, self._in_stats = outside
        return schema

    def _field(self, field: inspect.Field) -> Schema:
        schema = self._type(field.type)
        is_section = "$ref" in schema or schema.get("type") in ("object", "array")
        if is_section and not field.required and not isinstance(field.default, int):
            schema = self._may_be_empty(schema)
        if field.default is msgspec.NODEFAULT or field.default is None:
            return schema
        default = json.loads(encode(field.default))
        return schema if default in ({}, [], None) else schema | {"default": default}

    def _may_be_empty(self, schema: Schema) -> Schema:
        return {"anyOf": [schema, {"type": "null"}]} if self._in_config else schema

    def _type(self, kind: inspect.Type) -> Schema:
        match kind:
            case inspect.StructType(cls=events.PressureStats):
                return self._type(inspect.type_info(HostStats))
            case inspect.StructType(cls=events.Input):
                return {"anyOf": [self.of(each) for each in topics.TOPIC_OF_EVENT]}
            case inspect.StructType():
                return self._define(kind.cls.__name__, self._struct(kind))
            case inspect.CustomType(cls=cls):
                amount = self._define("Amount", _QUANTITY if self._is_input else _AMOUNT)
                names = inspect.type_info(limits.Name)
                return self._mapping(names, amount) if cls is Resources else amount
            case inspect.DictType(value_type=inspect.StructType() as section):
                return self._mapping(kind.key_type, self._may_be_empty(self._type(section)))
            case inspect.DictType():
                return self._mapping(kind.key_type, self._type(kind.value_type))
            case inspect.ListType() | inspect.VarTupleType():
                limit = {"maxItems": kind.max_length} if kind.max_length else {}
                return {"type": "array", "items": self._type(kind.item_type), **limit}
            case inspect.UnionType():
                return {"anyOf": [self._type(member) for member in kind.types]}
            case inspect.LiteralType():
                return self._choice(list(kind.values))
            case inspect.EnumType():
                return self._choice([member.value for member in kind.cls])
            case inspect.RawType():
                return {"description": "Any JSON value of up to 256 KiB, passed on unread."}
            case inspect.BytesType():
                return {"type": "string", "contentEncoding": "base64"}
            case inspect.AnyType():
                return {}
        return _scalar(kind)

    def _choice(self, values: list[Any]) -> Schema:
        return {"enum": values} if self._is_input else {"type": "string", "examples": values}

    def _mapping(self, key: inspect.Type, value: Schema) -> Schema:
        names = self._type(key)
        limited = {} if names == {"type": "string"} else {"propertyNames": names}
        return {"type": "object", **limited, "additionalProperties": value}

    def _define(self, name: str, schema: Schema) -> Schema:
        # A toleration is stricter in a config than in the admission beside it.
        if self.definitions.setdefault(name := name + self._suffix, schema) != schema:
            return schema
        return {"$ref": self._base + name}


def _scalar(kind: inspect.Type) -> Schema:
    name, keywords = _KEYWORDS[type(kind)]
    bounds = {keyword: getattr(kind, attribute) for attribute, keyword in keywords.items()}
    schema = {"type": name} | {key: bound for key, bound in bounds.items() if bound is not None}
    if (pattern := schema.get("pattern", "")).endswith(r"\Z"):
        # Go and JavaScript have no `\Z`, and Python's `$` would pass a last newline.
        return schema | {"pattern": pattern.removesuffix(r"\Z") + "$", "not": {"pattern": r"\n$"}}
    return schema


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
                "summary": _description(kind),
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
