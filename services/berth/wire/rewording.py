"""msgspec's complaints about an event, in the terms of JSON and of Berth's limits."""

import re
from typing import NamedTuple

import msgspec
from msgspec import inspect

_MAX_LENGTH = 400
_PLACE = re.compile(r" - at (`key` in )?`\$\.?([^`]*)`$")
_STEP = re.compile(r"\[[^\]]*\]|[^.\[]+")
_WRONG_TYPE = re.compile(r"Expected `([^`]*)`, got `(\w+)`")
_JSON_TYPES = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_PHRASES = {
    r"Object missing required field (`\w+`)": r"\1 is missing",
    r"Expected `str` of length <= (\d+)": r"is over the limit of \1 characters",
    r"Expected `str` of length >= 1": "is empty",
    r"Expected `array` of length <= (\d+)": r"is over the limit of \1 entries",
    r"Expected `\w+` <= (\d+)(?:\.0)?": r"is over the limit of \1",
    r"Expected `\w+` >= (\S+)": r"must be at least \1",
    r"(?:Number|Integer value) out of range": "is over the limit of a 64-bit number",
    r"Expected `str` matching regex .*#.*": "a node's name cannot have /, + or #",
    r"Expected `str` matching regex .*": "a tenant's name has 1 to 128 of A-Z, a-z, 0-9 and ._-",
}


class Reworded(NamedTuple):
    # To follow the event's type: " `podSets[0].count`: must be at least 1".
    message: str
    over_limit: bool


def reword(error: msgspec.ValidationError, kind: type) -> Reworded:
    problem, path, where = str(error), "", ""
    if place := _PLACE.search(problem):
        problem, path = problem[: place.start()], place[2]
        where = f" `{path}`{', a key' if place[1] else ''}"
    if problem.startswith("Invalid enum value "):
        found = problem.removeprefix("Invalid enum value ")[:60]
        choices = ", ".join(filter(None, _choices(inspect.type_info(kind), _STEP.findall(path))))
        return Reworded(f"{where}: {found} is unknown: use one of {choices}", False)
    if wrong := _WRONG_TYPE.fullmatch(problem):
        expected = " or ".join(_JSON_TYPES.get(name, name) for name in wrong[1].split(" | "))
        found = (
            "a number with a point" if wrong[2] == "float" else _JSON_TYPES.get(wrong[2], wrong[2])
        )
        problem = f"must be {expected}, not {found}"
    for pattern, phrase in _PHRASES.items():
        if match := re.fullmatch(pattern, problem):
            problem = match.expand(phrase)
    over_limit = "over the limit" in problem or problem.startswith("a resource's name")
    return Reworded(f"{where}: {problem[:_MAX_LENGTH]}", over_limit)


def _choices(kind: inspect.Type, steps: list[str]) -> list[str]:
    """The values that the field at the end of `steps` may have."""
    match kind:
        case inspect.LiteralType():
            return list(map(str, kind.values))
        case inspect.UnionType():
            return [choice for member in kind.types for choice in _choices(member, steps)]
        case inspect.VarTupleType():
            return _choices(kind.item_type, steps[1:])
        case inspect.StructType() if steps:
            fields = {field.encode_name: field.type for field in kind.fields}
            return _choices(fields[steps[0]], steps[1:]) if steps[0] in fields else []
    return []
