"""The values that `berth submit` takes, in the spellings that users of Slurm know."""

import re
from collections.abc import Iterable

from berth.cli.options.times import time_limit
from berth.cli.options.values import entries, pairs, taint_parts
from berth.model.quantity import parse_quantity


def amount(text: str) -> str:
    parse_quantity(text)
    return text.strip()


def memory_amount(text: str) -> str:
    if (text := amount(text)).endswith("m"):
        raise ValueError(f"{text} means thousandths of a byte: write {text[:-1]}Mi")
    return text


def preference(text: str) -> dict[str, str | float]:
    """Read `LEVEL[@TIME]`, as Slurm's `--switches` has it."""
    level, has_wait, wait = text.partition("@")
    if has_wait:
        return {"preferred": level.strip(), "preferred_wait_seconds": time_limit(wait)}
    return {"preferred": level.strip()}


def slices(texts: Iterable[str]) -> list[dict[str, str | int]]:
    sizes = pairs(texts, "rack=16")
    for level, size in sizes.items():
        if not re.fullmatch(r"\d{1,9}", size, re.ASCII):
            raise ValueError(f"{size[:40]!r} is not a number of pods: write it like {level}=16")
    return [{"level": level, "size": int(size)} for level, size in sizes.items()]


def topology(
    within: str | None, prefer: dict[str, str | float] | None, layers: list[object] | None
) -> dict[str, object] | None:
    given = {"required": within, **(prefer or {}), "slices": layers or None}
    return {name: value for name, value in given.items() if value is not None} or None


def tolerations(texts: Iterable[str]) -> list[dict[str, str]] | None:
    """Read `KEY[=VALUE][:EFFECT]`. What is left out matches anything."""
    found = []
    for text in entries(texts):
        key, value, effect = taint_parts(text)
        toleration = {"key": key} | ({"operator": "Exists"} if value is None else {"value": value})
        found.append(toleration | ({"effect": effect} if effect else {}))
    return found or None
