"""The machine's clocks. Apart from `context`, so that commands get them without the metrics."""

import time

# Linux's monotonic clock stops while the machine sleeps. That of macOS does not.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def wall_clock() -> int:
    """Epoch milliseconds. It can be set to anything at any time, so it measures no duration."""
    return time.time_ns() // 1_000_000


def uptime() -> int:
    """Milliseconds since the machine started, sleep included. Nobody can set it."""
    return time.clock_gettime_ns(_UPTIME) // 1_000_000
