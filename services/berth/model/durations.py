"""Lengths of time as people type them. Each parser gives milliseconds, or None for other text."""

import re
from datetime import timedelta
from decimal import Decimal

import durationpy

_MAX_LENGTH = 100
# What makes `2 hours 5 min` differ from `2h5m`.
_PADDING = re.compile(
    r"(?<=[wdhms])(?:eek|ay|(?:ou)?r|in(?:ute)?|ec(?:ond)?)s?|(?<=\d) (?=[a-z])|(?<=[a-z]),? "
)
_CLOCK = re.compile(
    r"(?:(\d{1,9})(?:-| days?,? ))?(\d{1,9}(?::\d{1,9}){0,2})((?<=:\d\d)[.,]\d{1,9})?", re.ASCII
)


def unit_millis(text: str) -> int | None:
    """From `90s`, `1.5h`, `1h30m` or `2 days`. The units run from `ns` to `w`."""
    if len(text) > _MAX_LENGTH or not text[:1].isdigit() or text.isdigit():
        return None
    try:
        return round(durationpy.from_str(_PADDING.sub("", text)) / timedelta(milliseconds=1))
    except durationpy.DurationError:
        return None


def clock_millis(text: str) -> int | None:
    """From Slurm's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, or from Python's `2 days, 1:00:00.5`."""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    if match[3] and len(parts) < len(units):
        return None
    seconds = int(match[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))
    return seconds * 1000 + round(Decimal((match[3] or "0").replace(",", ".")) * 1000)


def duration_millis(text: str) -> int | None:
    """From units or from [D-]H:M:S: the forms that mean the same to everyone."""
    return clock_millis(text) if text.count(":") == 2 else unit_millis(text)
