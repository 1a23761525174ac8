"""The engine's state at one moment, kept small while the commits write it bit by bit."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from msgspec.structs import replace

from berth.model.events import Event
from berth.model.state import Facts
from berth.wire.codec import encode

# A part is encoded and read whole, so this bounds what either takes, but for one larger message.
_PART_BYTES = 256 << 10


class _Part:
    """What can change is encoded at once. Users' messages cannot, so they stay with the engine."""

    def __init__(self, facts: Facts, message_bytes: int) -> None:
        self._submissions = facts.submissions
        self._before_config = [copy(event) for event in facts.before_config]
        rest = encode(replace(facts, submissions=[], before_config=[]))
        self._packed = zlib.compress(rest, level=1)
        self.size = len(rest) + message_bytes

    def encode(self) -> bytes:
        messages = encode({"submissions": self._submissions, "beforeConfig": self._before_config})
        return b",".join([zlib.decompress(self._packed)[:-1], memoryview(messages)[1:]])


def _parts(facts: Facts) -> Iterator[_Part]:
    """The engine's parts are bounded in count, and these in bytes too."""
    counters = facts.counters
    progress = [] if facts.submissions else facts.progress
    rest = replace(facts, submissions=[], progress=progress, before_config=[])
    if rest != Facts(counters) or not (facts.submissions or facts.before_config):
        yield _Part(rest, 0)
    for some, size in _slices(facts.before_config):
        yield _Part(Facts(counters, before_config=facts.before_config[some]), size)
    start = 0
    for some, size in _slices(facts.submissions):
        # A task has progress but no submission of its own, so the two lists are not parallel.
        end = len(facts.progress)
        if following := facts.submissions[some.stop : some.stop + 1]:
            end = next(n for n in range(start, end) if facts.progress[n].id == following[0].id)
        part = Facts(
            counters, submissions=facts.submissions[some], progress=facts.progress[start:end]
        )
        yield _Part(part, size)
        start = end


def _slices(events: Sequence[Event]) -> Iterator[tuple[slice, int]]:
    start = size = 0
    for end, event in enumerate(events, 1):
        size += len(encode(event))
        if size >= _PART_BYTES or end == len(events):
            yield slice(start, end), size
            start, size = end, 0


class Capture:
    def __init__(self, snapshot: Iterable[Facts]) -> None:
        self._parts = [part for facts in snapshot for part in _parts(facts)]
        self.size = sum(part.size for part in self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def documents(self) -> Iterator[bytes]:
        """It lets go of each part as it passes, and with it of work that has ended since."""
        parts = deque(self._parts)
        return (parts.popleft().encode() for _ in range(len(parts)))
