"""Prints the commands and the Python API of the Berth that runs it, with their defaults."""

import inspect
import json

import click

import berth
from berth.cli import berth as program


def commands(command=program, name="berth"):
    context = click.Context(command)
    for parameter in command.params:
        info = parameter.to_info_dict()
        about = {key: info.get(key) for key in ("required", "multiple", "envvar", "is_flag")}
        about["choices"] = sorted(info["type"].get("choices", ()))
        about["default"] = None if callable(info["default"]) else info["default"]
        if isinstance(parameter, click.Option):
            yield from ((f"{name} {flag}", about) for flag in info["opts"] + info["secondary_opts"])
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from commands(command.get_command(context, each), f"{name} {each}")


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {
        each.name: {
            "place": place if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name,
            "default": "required" if each.default is each.empty else each.default,
        }
        for place, each in enumerate(found)
    }


def python_api():
    for name in berth.__all__:
        kind = getattr(berth, name)
        fields = getattr(kind, "__struct_fields__", None) or getattr(kind, "__optional_keys__", ())
        yield name, {"fields": sorted(fields), "bases": [each.__name__ for each in kind.__mro__]}
        for member, function in inspect.getmembers(kind, inspect.isfunction):
            if member == "__init__" or not member.startswith("_"):
                yield f"{name}.{member}", parameters(function)


if __name__ == "__main__":
    for name, about in (*commands(), *python_api()):
        print(json.dumps([name, about], default=str))
