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
# A submission's object takes about as much.
_SMALL_BYTES = 300
# The size of the endings is guessed from one in so many.
_SAMPLING = 16


class _Part:
    """What can change is encoded at once. Messages and endings cannot, so they are only kept.

    Small submissions are encoded too, since the engine may have made them just for this.
    """

    def __init__(self, facts: Facts, kept_bytes: int) -> None:
        self._kept: dict[str, object] = {
            "beforeConfig": [copy(event) for event in facts.before_config],
            "endings": facts.endings,
        }
        if kept_bytes < _SMALL_BYTES * len(facts.submissions):
            kept_bytes = 0
        else:
            self._kept["submissions"], facts = facts.submissions, replace(facts, submissions=[])
        rest = encode(replace(facts, before_config=[], endings=[]))
        self._packed = zlib.compress(rest, level=1)
        self.size = len(rest) + kept_bytes

    def encode(self) -> bytes:
        return b",".join([zlib.decompress(self._packed)[:-1], memoryview(encode(self._kept))[1:]])


def _parts(facts: Facts) -> Iterator[_Part]:
    """The engine's parts are bounded in count, and these in bytes too."""
    counters = facts.counters
    progress = [] if facts.submissions else facts.progress
    rest = replace(facts, submissions=[], progress=progress, before_config=[])
    if rest != Facts(counters) or not (facts.submissions or facts.before_config):
        yield _Part(rest, _SAMPLING * len(encode(facts.endings[_SAMPLING // 2 :: _SAMPLING])[1:-1]))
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
