"""The values that `berth submit` takes, in the spellings that users of Slurm know."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, time, timedelta

from berth.cli.options.values import entries, pairs, taint_parts
from berth.model.durations import clock_millis, duration_millis, unit_millis
from berth.model.limits import to_millis
from berth.model.quantity import parse_quantity
from berth.runtime.clock import wall_clock

TIME_FORMS = "A TIME is 22:00, 2026-03-01T22:00 (local unless it has a zone), +2h or now."


def future_time(text: str) -> int:
    """Epoch milliseconds, from a date, the next such time of day, or `now+2h`, `+2h` or `2h`."""
    word, now = text.strip().lower(), wall_clock()
    if word == "now":
        return now
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", word):
            clock = time.fromisoformat(word if word[2] == ":" else f"0{word}")
            today = datetime.combine(datetime.now().astimezone().date(), clock)
            days = timedelta(today.timestamp() * 1000 <= now)
            return to_millis((today + days).timestamp())
        if re.fullmatch(r"\d{13}", word):
            return int(word)
        if re.match(r"\d{4}-", word):
            return max(0, to_millis(datetime.fromisoformat(word.upper()).timestamp()))
        delay = word.removeprefix("now").strip().removeprefix("+").strip()
        if (millis := duration_millis(delay)) is not None:
            return now + millis
    raise ValueError(f"{text[:40]!r} is not a time. {TIME_FORMS}")


def time_limit(text: str) -> float:
    """Seconds, from `90s` or `1h30m`, or from Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    text = text.strip()
    if (millis := clock_millis(text)) is None and (millis := unit_millis(text)) is None:
        raise ValueError(f"{text[:40]!r} is not a time: write it like 90s, 1h30m, 01:30:00 or 2-12")
    if not millis:
        raise ValueError("a limit of 0 leaves no time to run: leave it out for no limit")
    return millis / 1000 if millis % 1000 else millis // 1000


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
