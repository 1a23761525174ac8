"""The recorder's state topic: a snapshot of the fold, the changes since, and a head.

    part:N   chunks of the snapshot and then of the changes. The next snapshot numbers on
    head     which parts count, the offset that they lie after, and the next decision to read

Parts count only once a head follows them, so they may take several commits. Recovery finds the head
near the end, and reads only what is live, whether or not the broker has compacted the rest away.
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

CHECKPOINT_VERSION = 2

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
    # Format 1 numbered every snapshot from 0.
    first_part: int = 0
    # Which decisions topic `position` lies in.
    topic_ids: dict[str, str] = {}

    def numbers(self) -> range:
        return range(self.first_part, self.first_part + self.parts)


class Checkpoint:
    """Turns a fold into the messages of successive commits. Only the leader may use it."""

    def __init__(self, log: Log, snapshot_floor_bytes: int) -> None:
        self._log = log
        self._floor_bytes = snapshot_floor_bytes
        self._head: Head | None = None
        self._can_append = False
        # Recovered and saved with the position.
        self.topic_ids: dict[str, str] = {}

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
        # Even if its parts are damaged, their numbers are taken.
        self._head = head
        try:
            chunks = (values.pop(_PART % number) for number in head.numbers())
            fold = Fold(msgspec.json.decode(part, type=Ledger) for part in join(chunks))
        except KeyError as error:
            raise DamagedCheckpoint(f"{error.args[0].decode()} is missing") from None
        except UNREADABLE as error:
            raise DamagedCheckpoint(str(error)) from None
        self._can_append = head.v == CHECKPOINT_VERSION
        self.topic_ids = head.topic_ids
        return fold, head.position

    async def save(self, fold: Fold, position: int) -> list[Message]:
        """The messages that must all be committed, in order, before the next call."""
        head = self._head
        if (
            head
            and self._can_append
            and head.bytes_since <= max(self._floor_bytes, 2 * head.snapshot_bytes)
        ):
            chunks = [chunk for part in fold.changes() for chunk in cut(encode(part))]
            messages = _numbered(chunks, head.numbers().stop)
            head.position, head.parts = position, head.parts + len(chunks)
            head.bytes_since += sum(map(len, chunks))
        else:
            span = (await self._log.spans(topics.RECORDER_STATE)).get(_PARTITION)
            old = head.numbers() if head else range(0)
            chunks = [chunk for part in fold.snapshot() for chunk in cut(encode(part))]
            messages = _numbered(chunks, old.stop) + [(_PART % number, None) for number in old]
            offset, size = span.end if span else 0, sum(map(len, chunks))
            head = Head(CHECKPOINT_VERSION, position, offset, len(chunks), size, 0, old.stop)
            self._head, self._can_append = head, True
        head.topic_ids = self.topic_ids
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


def is_part(message: Message) -> bool:
    """Parts come first, and may be committed ahead of the rest."""
    key, value = message
    return key != _HEAD and value is not None


def _numbered(chunks: list[bytes], first: int) -> list[Message]:
    return [(_PART % number, chunk) for number, chunk in enumerate(chunks, first)]
