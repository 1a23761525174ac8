"""Walks a config beside the model's types, to find every value that does not fit its field."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

from msgspec import inspect

from berth.model.config import Config
from berth.model.limits import Name
from berth.model.quantity import Amount, Resources, parse_quantity
from berth.wire.problems import Location, Problem, closest, quote

# How the scalar at a location was written in YAML, if it had no quotes.
Spelling = Callable[[Location], str | None]

MAX_PROBLEMS = 1000
_YAML_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_LEADING_ZERO = re.compile(r"[+-]?0\d+")
_AMOUNTS = inspect.DictType(inspect.type_info(Name), inspect.CustomType(Amount))
_COLLECTIONS = (inspect.StructType, inspect.DictType, inspect.VarTupleType)


class TooManyProblems(Exception):
    pass


class _BadValue(Exception):
    """Its arguments are the problem and the remedy."""


@cache
def _config_type() -> inspect.Type:
    return inspect.type_info(Config)


class ShapeCheck:
    """`conform` gives a document that fits the model, with stand-ins for what is in `problems`."""

    def __init__(self, spelling: Spelling | None = None) -> None:
        self.problems: list[Problem] = []
        self._spelling = spelling or (lambda _: None)
        self._replaced: set[Location] = set()
        self._above_replaced: set[Location] = set()

    def conform(self, document: object) -> object:
        return self._value(document, _config_type(), ())

    def is_intact(self, at: Location) -> bool:
        """Whether the value is as its author meant it, so that a rule may judge it."""
        return not self._replaced or not (
            at in self._above_replaced or any(at[:n] in self._replaced for n in range(len(at)))
        )

    def _report(self, at: Location, problem: str, remedy: str) -> None:
        self.problems.append(Problem(at, problem, remedy))
        if len(self.problems) >= MAX_PROBLEMS:
            raise TooManyProblems

    def _mark_replaced(self, at: Location) -> None:
        self._replaced.add(at)
        self._above_replaced.update(at[:n] for n in range(len(at) + 1))

    def _value(self, value: object, kind: inspect.Type, at: Location) -> object:
        try:
            return self._fit(value, kind, at)
        except _BadValue as error:
            self._report(at, *error.args)
            self._mark_replaced(at)
            return _stand_in(kind)

    def _fit(self, value: object, kind: inspect.Type, at: Location) -> object:
        match kind:
            case inspect.StructType():
                return self._section(_expect_mapping(value), kind, at)
            case inspect.DictType():
                return self._entries(_expect_mapping(value), kind, at)
            case inspect.CustomType(cls=cls) if cls is Resources:
                return self._entries(_expect_mapping(value, "{cpu: 8, memory: 16Gi}"), _AMOUNTS, at)
            case inspect.VarTupleType(item_type=item_kind):
                if not isinstance(value, list | tuple):
                    raise _wrong(value, "a list", "Write it in [brackets], or start items with -.")
                return [self._value(item, item_kind, (*at, n)) for n, item in enumerate(value)]
            case inspect.UnionType(includes_none=True):
                return self._optional(value, kind.types[0], at)
            case inspect.StrType():
                spelling = None if value is None or type(value) is str else self._spelling(at)
                return _text(spelling or value, kind)
            case inspect.BoolType():
                return _boolean(value, self._spelling(at))
            case inspect.LiteralType() | inspect.UnionType():
                return _choice(value, _choices(kind))
            case inspect.IntType() | inspect.FloatType():
                return _number(value, kind, self._spelling(at))
        return _amount(value, self._spelling(at))

    def _optional(self, value: object, kind: inspect.Type, at: Location) -> object:
        if value in ("None", "none") and (self._spelling(at) or type(kind) is not inspect.StrType):
            raise _BadValue(f"{value} is text, not an empty value", "Write null, or leave it out.")
        return None if value is None else self._fit(value, kind, at)

    def _section(self, given: dict[Any, Any], kind: inspect.StructType, at: Location) -> object:
        fields = {field.encode_name: field for field in kind.fields}
        section, misspelt = {}, set()
        for key, value in given.items():
            here = (*at, str(key))
            if (field := fields.get(key)) is None:
                meant = closest(str(key), fields)
                known = f"Did you mean {meant}?" if meant else f"Use one of {', '.join(fields)}."
                self._report(here, "unknown field", known)
                if meant and meant not in given:
                    misspelt.add(meant)
                    self._mark_replaced((*at, meant))
            elif value is not None or not self._means_default(field, here):
                section[key] = self._value(value, field.type, here)
        for name, field in fields.items():
            if field.required and name not in section:
                if name not in misspelt:
                    self._report(at, f"{name} is missing", "Add it.")
                self._mark_replaced((*at, name))
                section[name] = _stand_in(field.type)
        return section

    def _means_default(self, field: inspect.Field, at: Location) -> bool:
        """Whether an empty value stands for the default: a heading with nothing under it does."""
        if isinstance(field.type, inspect.UnionType):
            return self._spelling(at) == ""
        is_amounts = isinstance(field.type, inspect.CustomType) and field.type.cls is Resources
        return not field.required and (is_amounts or isinstance(field.type, _COLLECTIONS))

    def _entries(self, given: dict[Any, Any], kind: inspect.DictType, at: Location) -> object:
        assert isinstance(kind.key_type, inspect.StrType)
        entries = {}
        for key, value in given.items():
            here = (*at, str(key))
            try:
                _text(key, kind.key_type)
            except _BadValue as error:
                self._report(here, f"the name {error.args[0]}", error.args[1])
                self._mark_replaced(here)
                continue
            if value is None and isinstance(kind.value_type, inspect.StructType):
                value = {}
            entries[key] = self._value(value, kind.value_type, here)
        return entries


def _stand_in(kind: inspect.Type) -> object:
    match kind:
        case inspect.StructType(fields=fields):
            return {field.encode_name: _stand_in(field.type) for field in fields if field.required}
        case inspect.DictType():
            return {}
        case inspect.CustomType(cls=cls):
            return {} if cls is Resources else 0
        case inspect.VarTupleType():
            return []
        case inspect.UnionType(includes_none=True):
            return None
        case inspect.LiteralType() | inspect.UnionType():
            return _choices(kind)[0]
        case inspect.IntType() | inspect.FloatType():
            return 1
    return False if isinstance(kind, inspect.BoolType) else "-"


def describe(value: object) -> str:
    """What was found, to follow the word "is"."""
    if value is None:
        return "empty"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"the text {quote(value)}"
    if isinstance(value, int | float | Decimal):
        return f"the number {str(value)[:40]}"
    return "a mapping" if isinstance(value, dict) else "a list"


def _wrong(value: object, expected: str, remedy: str) -> _BadValue:
    return _BadValue(f"is {describe(value)}, but must be {expected}", remedy)


def _expect_mapping(value: object, example: str = "{name: value}") -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise _wrong(value, "a mapping", f"Write it like {example}, with a space after each colon.")
    return value


def _text(value: object, kind: inspect.StrType) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "text", "Write a value in quotes.")
    if len(value) < (kind.min_length or 0):
        raise _BadValue("is empty", "Give it at least one character.")
    if kind.max_length is not None and len(value) > kind.max_length:
        raise _BadValue(f"is over the limit of {kind.max_length} characters", "Shorten it.")
    if kind.pattern and not re.search(kind.pattern, value):  # Only a tenant has a pattern.
        remedy = "Use 1 to 128 letters, digits, dots, dashes and underscores."
        raise _BadValue(f"{quote(value)} cannot be part of a topic's name", remedy)
    return value


def _boolean(value: object, spelling: str | None) -> bool:
    value = _YAML_BOOLEANS.get((spelling or "").lower(), value)
    if not isinstance(value, bool):
        raise _wrong(value, "true or false", "Write one of the two, without quotes.")
    return value


def _choices(kind: inspect.Type) -> list[str]:
    if isinstance(kind, inspect.UnionType):
        return [choice for part in kind.types for choice in _choices(part)]
    assert isinstance(kind, inspect.LiteralType)
    return list(map(str, kind.values))


def _choice(value: object, choices: list[str]) -> object:
    if value in choices:
        return value
    meant = closest(value, choices) if isinstance(value, str) else None
    remedy = f"Did you mean {meant}?" if meant else "Write one of these."
    raise _wrong(value, f"one of {', '.join(filter(None, choices))}", remedy)


def _refuse_octal(spelling: str | None) -> None:
    if spelling and _LEADING_ZERO.fullmatch(spelling):
        problem = f"{spelling[:40]} is octal to some YAML readers and decimal to others"
        raise _BadValue(problem, "Write it without the leading zero.")


def _number(value: object, kind: inspect.IntType | inspect.FloatType, spelling: str | None) -> Any:
    _refuse_octal(spelling)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _wrong(value, "a number", "Write it in digits, without quotes or a unit.")
    assert kind.ge is not None and kind.le is not None
    low, high = Decimal(str(kind.ge)), Decimal(str(kind.le))
    number = Decimal(str(value)) if isinstance(value, float) else Decimal(value)
    if number.is_nan() or not low <= number <= high:
        raise _wrong(value, f"from {low:,f} to {high:,f}", "Choose a value in that range.")
    if isinstance(kind, inspect.FloatType):
        return float(number)
    if number != number.to_integral_value():
        raise _wrong(value, "a whole number", "Round it.")
    return int(number)


def _amount(value: object, spelling: str | None) -> object:
    _refuse_octal(spelling)
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise _wrong(value, "an amount", 'Write it like 2, 0.5, "500m" or "16Gi".')
    try:
        parse_quantity(value)
    except ValueError as error:
        problem, _, remedy = str(error).rpartition(": ")
        if not problem:
            raise _BadValue(remedy, "Lower it.") from None
        raise _BadValue(problem, f"{remedy[0].upper()}{remedy[1:]}.") from None
    return value
