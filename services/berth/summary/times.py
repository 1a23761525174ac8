"""Points in time, as reports write them and as people type them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import gmtime, strftime

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?", re.ASCII)


def rfc3339(millis: int) -> str:
    return f"{_second(millis // 1000)}.{millis % 1000:03}Z"


@lru_cache(maxsize=1024)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))


def parse_time(text: str, now: int) -> int:
    """Read an ISO 8601 date or month, epoch milliseconds, a time ago like `1h30m`, or `now`."""
    text = text.strip()
    if text.lower() == "now":
        return now
    if re.fullmatch(r"\d{1,15}", text, re.ASCII):
        if len(text) in (8, 10):
            raise ValueError(
                f"{text} could be a date or epoch seconds: write it like 2026-03-01, "
                "or in epoch milliseconds"
            )
        return int(text)
    if re.fullmatch(f"(?:{_AGO.pattern})+(?:ago)?", text, re.ASCII):
        return max(0, now - round(sum(float(n) * _UNITS[unit] for n, unit in _AGO.findall(text))))
    month = re.fullmatch(r"\d{4}-\d\d", text)
    try:
        moment = datetime.fromisoformat(f"{text}-01" if month else text.upper())
    except ValueError:
        raise ValueError(
            f"{text[:40]!r} is not a time: write it like 2026-03-01, 2026-03-01T09:30Z, 7d or now"
        ) from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return max(0, (moment - _EPOCH) // timedelta(milliseconds=1))
