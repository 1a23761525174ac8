"""Reading the values of options."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

import click

from berth.model.constraints import Effect
from berth.model.errors import BerthError
from berth.model.limits import MAX_NAME_LENGTH

T = TypeVar("T")


def checked(parse: Callable[[Any], T]) -> Callable[[click.Context, click.Parameter, Any], T | None]:
    """A callback that parses an option, if it was given. What it refuses is wrong usage."""

    def callback(_: click.Context, __: click.Parameter, value: Any) -> T | None:
        try:
            return None if value is None else parse(value)
        except (ValueError, BerthError) as error:
            raise click.BadParameter(str(error)) from None

    return callback


def name(text: str, *, may_be_empty: bool = False) -> str:
    text = text.strip()
    if not (text or may_be_empty) or len(text) > MAX_NAME_LENGTH or not text.isprintable():
        raise ValueError(f"{text[:40]!r} must have 1 to {MAX_NAME_LENGTH} printable characters")
    return text


def node_name(text: str) -> str:
    from berth.mqtt.topics import fits_a_level

    if not fits_a_level(node := name(text)):
        raise ValueError("a node's name cannot have /, + or #")
    return node


def entries(texts: Iterable[str]) -> list[str]:
    """An option may be repeated, or list its entries with commas."""
    return [entry.strip() for text in texts for entry in text.split(",") if entry.strip()]


def pairs(texts: Iterable[str], example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries(texts):
        key, equals, value = entry.partition("=")
        if not equals:
            raise ValueError(f"{entry[:40]!r} has no `=`: write it like {example}")
        key, value = name(key), name(value, may_be_empty=True)
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key} is given as both {found[key]!r} and {value!r}: keep one")
    return found


def taint_parts(text: str) -> tuple[str, str | None, Effect | None]:
    """Read `KEY[=VALUE][:EFFECT]`."""
    pair, colon, effect = text.rpartition(":")
    known = [kind for kind in get_args(Effect) if kind.lower() == effect.strip().lower()]
    if colon and not known:
        raise ValueError(f"the effect {effect[:40]!r} is not one of {', '.join(get_args(Effect))}")
    key, equals, value = (pair if colon else text).partition("=")
    return (
        name(key),
        name(value, may_be_empty=True) if equals else None,
        known[0] if colon else None,
    )
