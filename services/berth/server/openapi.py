"""The OpenAPI file, made from the routes."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from berth.model.api import PREFIX, Problem
from berth.model.limits import FORMAT_VERSION
from berth.server.routing import JSON, JSON_LINES, Access, Route
from berth.wire.json_schema import Schema, SchemaWriter

_PARAMETER = re.compile(r"\{(\w+)[^}]*\}")
_COMPONENTS = "#/components/schemas/"
_ERRORS = {
    "401": "No valid token",
    "403": "Not allowed to this caller",
    "404": "The pool has no such thing",
    "429": "Past a limit. Retry-After says for how many seconds",
    "default": "Any other error",
}
_WHO = {
    Access.ANYONE: "It needs no login.",
    Access.VIEWER: "Any user may call it. With a public view, anyone may under /api/public.",
    Access.USER: "",
    Access.ADMIN: "Only an admin may call it.",
}


def openapi(routes: Iterable[Route]) -> dict[str, object]:
    inputs = SchemaWriter(is_input=True, base=_COMPONENTS, suffix="Input")
    outputs = SchemaWriter(is_input=False, base=_COMPONENTS)
    paths: dict[str, Schema] = {}
    for route in routes:
        path = _PARAMETER.sub(r"{\1}", route.path if route.is_absolute else PREFIX + route.path)
        paths.setdefault(path, {})[route.method.lower()] = _operation(route, inputs, outputs)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Berth",
            "version": str(FORMAT_VERSION),
            "description": "Over the Unix socket, and through a trusted proxy, no token is needed.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                status: _reply(text, outputs.of(Problem)) for status, text in _ERRORS.items()
            },
            "schemas": inputs.definitions | outputs.definitions,
        },
    }


def _operation(route: Route, inputs: SchemaWriter, outputs: SchemaWriter) -> Schema:
    summary, _, more = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    names = _PARAMETER.findall(route.path)
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in names
    ]
    if route.query:
        query = inputs.inline(route.query)
        parameters += [
            {"name": name, "in": "query", "schema": schema}
            | ({"required": True} if name in query.get("required", ()) else {})
            for name, schema in query["properties"].items()
        ]
    replies = {"200": _answer(route, route.reply, outputs)} | {
        str(status): _answer(route, kind, outputs) for status, kind in route.other_replies.items()
    }
    errors = ["429", "default"] if route.access is Access.ANYONE else list(_ERRORS)
    operation: Schema = {
        "operationId": re.sub("_(.)", lambda match: match[1].upper(), route.handler.__name__),
        "summary": summary,
        "description": " ".join([*more.split(), _WHO[route.access]]).strip(),
        "parameters": parameters,
        "requestBody": route.body and {"content": {JSON: {"schema": inputs.of(route.body)}}},
        "responses": replies
        | {each: {"$ref": f"#/components/responses/{each}"} for each in errors},
    }
    login: Schema = {"security": []} if route.access is Access.ANYONE else {}
    return {name: part for name, part in operation.items() if part} | login


def _answer(route: Route, kind: Any, outputs: SchemaWriter) -> Schema:
    if kind is None:
        return {"description": "Success"}
    if isinstance(kind, list):
        return _reply("Success", {"anyOf": [outputs.of(each) for each in kind]})
    if route.is_stream:
        text = "One on each line, and now and then an empty line. It is cut off if it fails."
        return _reply(text, outputs.of(kind), JSON_LINES)
    summary = inspect.cleandoc(kind.__doc__ or "") if isinstance(kind, type) else ""
    return _reply(summary.partition("\n")[0] or "Success", outputs.of(kind))


def _reply(description: str, schema: Schema, media: str = JSON) -> Schema:
    return {"description": description, "content": {media: {"schema": schema}}}
