"""The JSON Schema of a type of the model."""

import inspect as reflection
import json
from typing import Any

import msgspec
from msgspec import Struct, inspect

from berth.model import events, limits, topics
from berth.model.config import Config
from berth.model.decisions import Output
from berth.model.host_stats import HostStats
from berth.model.quantity import Resources
from berth.wire.codec import encode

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


def schema_of(kind: type[Struct]) -> Schema:
    writer = SchemaWriter(is_input=not issubclass(kind, Output))
    title = kind.__struct_config__.tag or "config"
    schema = {"$schema": _DRAFT, "title": title, **writer.inline(kind)}
    return schema | ({"definitions": writer.definitions} if writer.definitions else {})


def description_of(kind: type[Struct]) -> str:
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

        schema: Schema = {"description": text} if (text := description_of(kind.cls)) else {}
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
