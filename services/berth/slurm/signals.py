"""Signals by name or number."""

import signal


def signal_number(text: str) -> int:
    """Raises `ValueError`."""
    name = text.strip().upper()
    if name.isascii() and name.isdecimal() and len(name) < 3 and 0 < int(name) < signal.NSIG:
        return int(name)
    if found := signal.Signals.__members__.get(f"SIG{name.removeprefix('SIG')}"):
        return int(found)
    raise ValueError("name a signal such as USR1 or 10")
