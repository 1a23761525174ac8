"""The engine's state at one moment, kept small while the commits write it bit by bit."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy

from msgspec.structs import replace

from berth.model.state import Facts
from berth.wire.codec import encode

# About what a submission takes as JSON, apart from its payload.
_SUBMISSION_BYTES = 150


class _Part:
    """What can change is encoded at once. Users' messages cannot, so they stay with the engine."""

    def __init__(self, facts: Facts) -> None:
        self._submissions = facts.submissions
        self._before_config = [copy(event) for event in facts.before_config]
        rest = encode(replace(facts, submissions=[], before_config=[]))
        self._packed = zlib.compress(rest, level=1)
        self.size = len(rest) + sum([_SUBMISSION_BYTES + len(s.payload) for s in facts.submissions])

    def encode(self) -> bytes:
        messages = encode({"submissions": self._submissions, "beforeConfig": self._before_config})
        return b",".join([zlib.decompress(self._packed)[:-1], memoryview(messages)[1:]])


class Capture:
    """`size` is an estimate of its bytes."""

    def __init__(self, snapshot: Iterable[Facts]) -> None:
        self._parts = [_Part(facts) for facts in snapshot]
        self.size = sum(part.size for part in self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def documents(self) -> Iterator[bytes]:
        """It lets go of each part as it passes, and with it of work that has ended since."""
        parts = deque(self._parts)
        return (parts.popleft().encode() for _ in range(len(parts)))
