"""Text for people: counts, short lists, the order of names, and users' text made harmless."""

import re
from collections.abc import Iterable

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """`text` with all that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Iterable[str], limit: int = 3, separator: str = ", ") -> str:
    """`a, b, c and 4 more`."""
    items = list(items)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + more


def natural_order(name: str) -> str:
    """A key that sorts `sweep-2` before `sweep-10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)
