"""The recorder's state topic: a changelog of the fold, whose head has the next decision to read."""

import sys
from contextlib import aclosing, suppress

import msgspec

from berth.log.base import Log, Message, Record
from berth.model.errors import BerthError
from berth.model.topics import RECORDER_STATE
from berth.store.changelog import (
    CHANGE,
    HEAD,
    SNAPSHOT,
    ChangelogHead,
    ChangelogWriter,
    Series,
    end_of,
    last_record,
)
from berth.store.documents import Versioned, join, refuse_newer
from berth.summary.fold import Fold
from berth.summary.ledger import Ledger
from berth.wire.codec import UNREADABLE, encode

CHECKPOINT_VERSION = 3


class DamagedCheckpoint(BerthError):
    pass


class _Head(ChangelogHead, kw_only=True):
    position: int
    # Which decisions topic `position` lies in.
    topic_ids: dict[str, str] = {}

    def live_keys(self) -> list[bytes]:
        return self.snapshot.keys(SNAPSHOT) + self.changes.keys(CHANGE)


class _EarlierHead(Versioned):
    """Of formats 1 and 2, which had one series for the snapshot and its changes."""

    position: int
    offset: int
    parts: int
    first_part: int = 0
    topic_ids: dict[str, str] = {}

    def live_keys(self) -> list[bytes]:
        return Series(self.first_part, self.first_part + self.parts).keys(b"part:")


class Checkpoint:
    """Turns a fold into the messages of successive commits. Only the leader may use it."""

    def __init__(self, log: Log, snapshot_floor_bytes: int) -> None:
        self._log = log
        self._floor_bytes = snapshot_floor_bytes
        self._writer = ChangelogWriter(_Head(CHECKPOINT_VERSION, position=0))
        self._can_append = False
        self._earlier_keys: list[bytes] = []
        # Recovered and saved with the position.
        self.topic_ids: dict[str, str] = {}

    async def recover(self) -> tuple[Fold, int | None]:
        """The fold as of the last commit, and the offset in the decisions to go on from."""
        record = await last_record(self._log, RECORDER_STATE, lambda r: bool(self._head_in(r)))
        if not record or not (head := self._head_in(record)):
            return Fold(()), None
        # Even if its chunks are damaged, the next snapshot must delete them.
        if isinstance(head, _Head):
            self._writer = ChangelogWriter(head)
        else:
            self._earlier_keys = head.live_keys()
        values = await self._values(head.offset, record.offset)
        try:
            documents = join(map(values.pop, head.live_keys()))
            fold = Fold(msgspec.json.decode(each, type=Ledger) for each in documents)
        except KeyError as error:
            raise DamagedCheckpoint(f"{error.args[0].decode()} is missing") from None
        except UNREADABLE as error:
            raise DamagedCheckpoint(str(error)) from None
        self._can_append, self.topic_ids = isinstance(head, _Head), head.topic_ids
        return fold, head.position

    async def save(self, fold: Fold, position: int) -> list[Message]:
        """The messages that must all be committed, in order, before the next call."""
        writer = self._writer
        if self._can_append and not writer.outgrown(self._floor_bytes):
            messages = [message for part in fold.changes() for message in writer.add_changes(part)]
        else:
            offset = await end_of(self._log, RECORDER_STATE)
            writer.begin_snapshot(map(encode, fold.snapshot()), offset)
            messages = writer.continue_snapshot(sys.maxsize)
            messages += [(key, None) for key in self._earlier_keys]
            self._can_append, self._earlier_keys = True, []
        writer.head.position, writer.head.topic_ids = position, self.topic_ids
        return messages + writer.close_commit()

    async def _values(self, start: int, end: int) -> dict[bytes, bytes]:
        """The last of each key: a recorder that stopped before its head leaves earlier ones."""
        values: dict[bytes, bytes] = {}
        async with aclosing(self._log.read(RECORDER_STATE, {(RECORDER_STATE, 0): start})) as read:
            async for records in read:
                values |= {r.key: r.value for r in records if r.key and r.value and r.offset < end}
        return values

    def _head_in(self, record: Record) -> _Head | _EarlierHead | None:
        """Anything else under the head's key is a stranger's, and the head before it holds."""
        if record.key == HEAD and record.value:
            with suppress(*UNREADABLE):
                topic = f"{self._log.pool}.{RECORDER_STATE}"
                if refuse_newer(record.value, CHECKPOINT_VERSION, topic) == CHECKPOINT_VERSION:
                    return msgspec.json.decode(record.value, type=_Head)
                return msgspec.json.decode(record.value, type=_EarlierHead)
        return None


def is_chunk(message: Message) -> bool:
    """Chunks come first, and may be committed ahead of the rest."""
    key, value = message
    return key != HEAD and value is not None
