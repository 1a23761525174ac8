"""Times and durations, as Slurm reads and writes them."""

import os
import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from datetime import time as time_of_day

from berth.model.durations import unit_millis

_RELATIVE = re.compile(r"now(?:([+-])([0-9]{1,9}) *([a-z]*))?")
# Slurm takes any start of these words.
_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCK = re.compile(
    rf"[t -]?(?:({'|'.join(_NAMED_HOURS)})|(\d\d?)(?=:| ?[ap]m)(?::(\d\d))?(?::(\d\d)(?:\.\d+)?)?"
    r" ?([ap]m)?)\Z",
    re.ASCII,
)
_MONTH_FIRST = re.compile(r"(\d\d)([/.]?)(\d\d)(?:\2(\d\d))?", re.ASCII)
_STANDARD = "%Y-%m-%dT%H:%M:%S"

TIME_FORMS = "write it like 16:00, 2026-03-01T16:00, tomorrow or now+1hour"


def parse_time(text: str, *, past: bool = False) -> int:
    """Epoch milliseconds, or `ValueError`. A time of day alone is the next, or else today's."""
    word, now = text.strip().lower(), time.time()
    if match := _RELATIVE.fullmatch(word):
        unit = next((name for name in _UNITS if name.startswith(match[3] or "s")), "?")
        if (millis := unit_millis(f"{match[2] or 0}{unit}")) is not None:
            return max(0, round(now * 1000) + (-millis if match[1] == "-" else millis))
    with suppress(ValueError, OverflowError):
        clock = _CLOCK.search(word)
        day = word[: clock.start()] if clock else word
        if day or clock:
            moment = datetime.combine(_date(day), _clock(clock) if clock else time_of_day())
            if not (day or past) and moment.timestamp() <= now:
                moment += timedelta(1)
            return max(0, round(moment.timestamp() * 1000))
    raise ValueError(TIME_FORMS)


def _date(text: str) -> date:
    today = datetime.now().astimezone().date()
    if text in ("", "today", "tomorrow"):
        return today + timedelta(text == "tomorrow")
    if match := _MONTH_FIRST.fullmatch(text):
        return date(2000 + int(match[4]) if match[4] else today.year, int(match[1]), int(match[3]))
    return date.fromisoformat(text)


def _clock(match: re.Match[str]) -> time_of_day:
    if match[1]:
        return time_of_day(_NAMED_HOURS[match[1]])
    hour = int(match[2]) % 12 + 12 * (match[5] == "pm") if match[5] else int(match[2])
    return time_of_day(hour, int(match[3] or 0), int(match[4] or 0))


def moment(millis: int | None, unknown: str = "Unknown") -> str:
    if millis is None:
        return unknown
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(form if "%" in form else _STANDARD, time.localtime(millis // 1000))


def long_duration(seconds: float) -> str:
    """`00:05:00`, or `2-00:05:00`."""
    days, rest = divmod(max(0, int(seconds)), 86_400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def short_duration(seconds: float) -> str:
    """`5:00`, `1:05:00` or `2-00:05:00`."""
    text = long_duration(seconds)
    if "-" in text:
        return text
    return text.removeprefix("00:").removeprefix("0")
