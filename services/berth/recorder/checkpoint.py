"""The recorder's state topic: a snapshot of the fold, the changes since, and a head.

    part:N   chunks of the snapshot and then of the changes. Each snapshot starts again from 0
    head     how many parts count, the offset that they lie after, and the next decision to read

Every commit ends with the head. So recovery finds it in the last few records, and reads only what
is live, whether or not the broker has compacted the rest away.
"""

from contextlib import aclosing, suppress

import msgspec

from berth.log.base import Log, Message
from berth.model import topics
from berth.model.errors import BerthError
from berth.store.documents import Versioned, cut, join, refuse_newer
from berth.summary.fold import Fold
from berth.summary.ledger import Ledger
from berth.wire.codec import UNREADABLE, encode

CHECKPOINT_VERSION = 1

_PARTITION = (topics.RECORDER_STATE, 0)
_HEAD = b"head"
_PART = b"part:%d"
_FIRST_TAIL_OFFSETS = 32


class DamagedCheckpoint(BerthError):
    pass


class Head(Versioned):
    position: int
    offset: int
    parts: int
    snapshot_bytes: int
    bytes_since: int


class Checkpoint:
    """Turns a fold into the messages of successive commits. Only the seat's holder may use it."""

    def __init__(self, log: Log, snapshot_floor_bytes: int) -> None:
        self._log = log
        self._floor_bytes = snapshot_floor_bytes
        self._head: Head | None = None

    async def recover(self) -> tuple[Fold, int | None]:
        """The fold as of the last commit, and the offset in the decisions to go on from."""
        span = (await self._log.spans(topics.RECORDER_STATE)).get(_PARTITION)
        oldest, end = span or (0, 0)
        start, reach, head = end, _FIRST_TAIL_OFFSETS, None
        # Aborted transactions leave offsets with no record, so the tail may have to be longer.
        while head is None and start > oldest:
            start, reach = max(oldest, end - reach), reach * 16
            head, values = await self._read_from(start)
        if head is None:
            return Fold(()), None
        if head.offset < start:
            _, values = await self._read_from(max(oldest, head.offset))
        try:
            chunks = (values.pop(_PART % number) for number in range(head.parts))
            fold = Fold(msgspec.json.decode(part, type=Ledger) for part in join(chunks))
        except KeyError as error:
            raise DamagedCheckpoint(f"{error.args[0].decode()} is missing") from None
        except UNREADABLE as error:
            raise DamagedCheckpoint(str(error)) from None
        self._head = head
        return fold, head.position

    async def save(self, fold: Fold, position: int) -> list[Message]:
        """The messages that must all be committed before the next call."""
        head = self._head
        if head and head.bytes_since <= max(self._floor_bytes, 2 * head.snapshot_bytes):
            chunks = [chunk for part in fold.changes() for chunk in cut(encode(part))]
            messages = _numbered(chunks, head.parts)
            head.position, head.parts = position, head.parts + len(chunks)
            head.bytes_since += sum(map(len, chunks))
        else:
            span = (await self._log.spans(topics.RECORDER_STATE)).get(_PARTITION)
            chunks = [chunk for part in fold.snapshot() for chunk in cut(encode(part))]
            messages = _numbered(chunks, 0)
            messages += [
                (_PART % old, None) for old in range(len(chunks), head.parts if head else 0)
            ]
            offset, size = span.end if span else 0, sum(map(len, chunks))
            head = self._head = Head(CHECKPOINT_VERSION, position, offset, len(chunks), size, 0)
        return [*messages, (_HEAD, encode(head))]

    async def _read_from(self, start: int) -> tuple[Head | None, dict[bytes, bytes]]:
        """The last head, and the last value that each key had by then."""
        head = None
        values: dict[bytes, bytes] = {}
        uncounted: dict[bytes, bytes] = {}
        async with aclosing(self._log.read(topics.RECORDER_STATE, {_PARTITION: start})) as batches:
            async for records in batches:
                for record in records:
                    if record.key == _HEAD:
                        # Anything else under this key is a stranger's, and the head before holds.
                        with suppress(*UNREADABLE):
                            head = self._read_head(record.value or b"")
                            values |= uncounted
                            uncounted.clear()
                    elif record.key and record.value:
                        uncounted[record.key] = record.value
        return head, values

    def _read_head(self, value: bytes) -> Head:
        refuse_newer(value, CHECKPOINT_VERSION, f"{self._log.pool}.{topics.RECORDER_STATE}")
        return msgspec.json.decode(value, type=Head)


def _numbered(chunks: list[bytes], first: int) -> list[Message]:
    return [(_PART % number, chunk) for number, chunk in enumerate(chunks, first)]
