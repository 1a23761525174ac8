"""Times and durations for people."""

from itertools import pairwise

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))


def format_duration(millis: float) -> str:
    """The two largest units: `350ms`, `4.2s`, `3m 20s`, `2d 5h`."""
    millis = max(0, round(millis))
    if millis < 1000:
        return f"{millis}ms"
    if millis < 60_000:
        return f"{millis // 100 / 10:g}s"
    (unit, size), (next_unit, next_size) = next(
        pair for pair in pairwise(_UNITS) if millis >= pair[0][1]
    )
    count, rest = divmod(millis, size)
    return f"{count}{unit}" + (f" {rest // next_size}{next_unit}" if rest >= next_size else "")
