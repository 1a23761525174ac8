"""Users' text, made harmless to whatever shows it."""

import re

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """`text` with all that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
