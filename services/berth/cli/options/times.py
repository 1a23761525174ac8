"""The values of options that are a time, or a length of time."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from berth.model.durations import clock_millis, duration_millis, unit_millis
from berth.model.limits import to_millis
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
