"""Points in time, as reports write them and as people type them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import gmtime, strftime

from berth.model.durations import unit_millis

_EPOCH = datetime.fromtimestamp(0, UTC)


def rfc3339(millis: int) -> str:
    return f"{_second(millis // 1000)}.{millis % 1000:03}Z"


@lru_cache(maxsize=1024)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))


def parse_time(text: str, now: int) -> int:
    """Read an ISO 8601 date, month or year, epoch milliseconds, a time ago like `2h`, or `now`."""
    text = text.strip()
    if text.lower() == "now":
        return now
    if re.fullmatch(r"(19[7-9]|2[0-9]{2})[0-9]", text):
        text += "-01"
    if re.fullmatch(r"\d{1,15}", text, re.ASCII):
        if len(text) in (8, 10):
            raise ValueError(
                f"{text} could be a date or epoch seconds: write it like 2026-03-01, "
                "or in epoch milliseconds"
            )
        return int(text)
    if (ago := unit_millis(text.removesuffix("ago").rstrip())) is not None:
        return max(0, now - ago)
    month = re.fullmatch(r"\d{4}-\d\d", text)
    try:
        moment = datetime.fromisoformat(f"{text}-01" if month else text.upper())
    except ValueError:
        raise ValueError(
            f"{text[:40]!r} is not a time: write it like 2026-03-01, 2026-03-01T09:30Z, 7d or now"
        ) from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return max(0, (moment - _EPOCH) // timedelta(milliseconds=1))
