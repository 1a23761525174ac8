"""Between a job and a command outside it: messages to the job, and two streams in its one log."""

import re

# The first word of a message. A number follows a signal, and base64 the input.
TO_STEPS, TO_SCRIPT, TO_ALL, REQUEUE, INPUT = "steps", "script", "all", "requeue", "input"

# In the log it comes before the number of a stream, and twice for itself.
_ESCAPE = b"\x10"
_SWITCH = re.compile(rb"\x10(.)", re.DOTALL)


class Merger:
    def __init__(self) -> None:
        self._stream = 1

    def merge(self, stream: int, data: bytes) -> bytes:
        switch = b"" if stream == self._stream else _ESCAPE + bytes([stream])
        self._stream = stream
        return switch + data.replace(_ESCAPE, _ESCAPE * 2)


class Splitter:
    def __init__(self) -> None:
        self._stream, self._held = 1, b""

    def split(self, data: bytes) -> list[tuple[int, bytes]]:
        parts, found = _SWITCH.split(self._held + data), []
        self._held = _ESCAPE if parts[-1].endswith(_ESCAPE) else b""
        parts[-1] = parts[-1].removesuffix(_ESCAPE)
        for place, part in enumerate(parts):
            if place % 2 and part != _ESCAPE:
                self._stream = 2 if part == b"\x02" else 1
            elif part:
                found.append((self._stream, part))
        return found
