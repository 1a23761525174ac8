"""The time of day. Apart from `context`, so that commands get it without the metrics library."""

import time


def wall_clock() -> int:
    """Epoch milliseconds."""
    return time.time_ns() // 1_000_000
