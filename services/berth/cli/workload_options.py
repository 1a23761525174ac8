"""The values that `berth submit` takes, in the spellings that users of Slurm know."""

import re
from collections.abc import Iterable

from berth.cli.values import entries, taint_parts
from berth.model.quantity import parse_quantity

MAX_ARRAY_SIZE = 100_000

_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::(\d{1,18}))?)?", re.ASCII)
_SLURM_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)


def array_indexes(text: str) -> list[int]:
    """Read `0-99`, `0-99:10` or `1,5,20-22`. An index that is named twice counts once."""
    ranges = []
    for part in text.split(","):
        if "%" in part:
            raise ValueError("there is no %LIMIT: the queue's quota decides how many run at once")
        match = _RANGE.fullmatch(part.replace(" ", ""))
        if match is None:
            raise ValueError(f"{part[:40]!r} is not a range: write it like 0-99, 0-99:10 or 1,5,7")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError(f"{part} is empty: a range goes up, in steps of 1 or more")
        ranges.append(range(first, last + 1, step))
    if sum(map(len, ranges)) > MAX_ARRAY_SIZE:
        raise ValueError(f"the array is over the limit of {MAX_ARRAY_SIZE:,} workloads")
    return list(dict.fromkeys(index for indexes in ranges for index in indexes))


def time_limit(text: str) -> float:
    """Seconds, from `90s` or `1h30m`, or from Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if match := _SLURM_TIME.fullmatch(text := text.strip()):
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds: float = int(match[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))
    else:
        from berth.importers.spellings import parse_duration

        try:
            seconds = parse_duration(text) / 1000
        except ValueError:
            raise ValueError(
                f"{text[:40]!r} is not a time: write it like 90s, 1h30m, 01:30:00 or 2-12"
            ) from None
    if not seconds:
        raise ValueError("a limit of 0 leaves no time to run: leave it out for no limit")
    return seconds


def amount(text: str) -> str:
    parse_quantity(text)
    return text.strip()


def memory_amount(text: str) -> str:
    if (text := amount(text)).endswith("m"):
        raise ValueError(f"{text} means thousandths of a byte: write {text[:-1]}Mi")
    return text


def node_range(text: str) -> tuple[int, int]:
    """Read `4`, or `2-4` for the fewest and the most."""
    match = _RANGE.fullmatch(text.strip())
    if not match or match[3] or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise ValueError(f"{text[:40]!r} is not a number of nodes: write it like 4 or 2-4")
    return int(match[1]), int(match[2] or match[1])


def tolerations(texts: Iterable[str]) -> list[dict[str, str]] | None:
    """Read `KEY[=VALUE][:EFFECT]`. What is left out matches anything."""
    found = []
    for text in entries(texts):
        key, value, effect = taint_parts(text)
        toleration = {"key": key} | ({"operator": "Exists"} if value is None else {"value": value})
        found.append(toleration | ({"effect": effect} if effect else {}))
    return found or None
