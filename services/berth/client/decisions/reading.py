"""Reading the decisions topic from any `seq`, through outages."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import get_args

import msgspec

from berth.client.decisions.lookback import read_backwards, read_span
from berth.client.outages import Outage, logger, persist
from berth.log.base import POLL_BYTES, Log, LogUnavailable, Record, Span
from berth.model.decisions import AnyDecision, Decision
from berth.model.errors import BerthError
from berth.model.indexes import split_task_id
from berth.model.limits import FORMAT_VERSION, LATEST_TIME
from berth.model.topics import DECISIONS, DECISIONS_PARTITION
from berth.wire.codec import UNREADABLE, decode_decision
from berth.wire.events import InvalidEvent

_BATCH = 5000
# A batch of larger records than this has fewer of them.
_RECORD_BYTES = POLL_BYTES // _BATCH
# Reading this many offsets costs about as much as one more probe.
_SCAN = 2000
_PREFIX = "workload."
_TYPES = [str(kind.__struct_config__.tag) for kind in get_args(Decision)]


class DecisionsExpired(BerthError):
    """The decisions that were asked for are older than the topic keeps."""


def short_type(name: str) -> str:
    return name.removeprefix(_PREFIX)


TYPE_NAMES = sorted({*_TYPES, *map(short_type, _TYPES)})


class DecisionFilter:
    """Call it with each decision in order. What is left empty matches anything."""

    def __init__(
        self, ids: Iterable[str] = (), queues: Iterable[str] = (), types: Iterable[str] = ()
    ) -> None:
        self.ids, self.queues, self.types = set(ids), set(queues), set(map(short_type, types))
        # A task's eviction does not name its array, so these are the ids that were seen to be one.
        self.arrays: set[str] = set()

    def __call__(self, decision: AnyDecision) -> bool:
        return (
            (not self.ids or self._is_about(decision))
            and (not self.types or short_type(decision.type) in self.types)
            and (not self.queues or getattr(decision, "queue", None) in self.queues)
        )

    def _is_about(self, decision: AnyDecision) -> bool:
        if (array := getattr(decision, "array", None)) in self.ids:
            self.arrays.add(str(array))
        id = getattr(decision, "id", None) or ""
        task = split_task_id(id) if self.arrays else None
        return id in self.ids or (task is not None and task[0] in self.arrays)


async def follow_decisions(
    log: Log, from_seq: int | None = None, *, follow: bool = True
) -> AsyncGenerator[list[AnyDecision]]:
    """Batches of decisions in order, each exactly once.

    `from_seq` is the first one wanted: 0 means the oldest that is kept, and None the next to be
    taken. Without `follow` it ends at the present, and an outage is raised, not waited out.
    """
    async with aclosing(follow_decision_records(log, from_seq, follow=follow)) as source:
        async for batch in source:
            yield [decision for decision, _ in batch]


async def follow_decision_records(
    log: Log, from_seq: int | None = None, *, follow: bool = True, batch: int = _BATCH
) -> AsyncGenerator[list[tuple[AnyDecision, Record]]]:
    """As `follow_decisions`, with the record that each was read from."""

    async def locate() -> Span:
        span = await decisions_span(log)
        start = span.end if from_seq is None else await _offset_before(log, span, from_seq)
        return Span(start, span.end)

    start, end = await (persist(locate) if follow else locate())
    wanted, unreadable = from_seq or 0, 0
    source = (
        follow_records(log, start, batch=batch)
        if follow
        else read_records(log, Span(start, end), batch)
    )
    async with aclosing(source):
        async for records in source:
            found: list[tuple[AnyDecision, Record]] = []
            for record in records:
                if (decision := read_decision(record)) is None:
                    unreadable += 1
                elif decision.seq >= wanted:
                    # A damaged record leaves a gap too, and has had its warning.
                    if wanted and not found and decision.seq > wanted + unreadable:
                        raise DecisionsExpired(
                            f"decisions {wanted:,} to {decision.seq - 1:,} of the pool {log.pool} "
                            f"have expired: start from seq {decision.seq} or later"
                        )
                    found.append((decision, record))
                    wanted, unreadable = decision.seq + 1, 0
            if found:
                yield found


def decision_in(record: Record) -> AnyDecision:
    """Raises `InvalidEvent` for whatever else the record holds."""
    try:
        decision = decode_decision(record.value or b"")
    except UNREADABLE as error:
        is_json = isinstance(error, msgspec.ValidationError)
        raise InvalidEvent("schema" if is_json else "json", f"not a decision: {error}") from None
    if not (0 <= decision.time <= LATEST_TIME and abs(decision.clock_offset) <= LATEST_TIME):
        raise InvalidEvent("limit", "the decision's time is out of range")
    return decision


def countable_decision(record: Record) -> AnyDecision:
    """Raises `InvalidEvent` for a newer format too, whose amounts may mean something else."""
    decision = decision_in(record)
    if decision.v > FORMAT_VERSION:
        raise InvalidEvent("version", f"the decision has format {decision.v}: upgrade Berth")
    return decision


def read_decision(record: Record) -> AnyDecision | None:
    """As `decision_in`, but anything else gives a warning and None."""
    try:
        return decision_in(record)
    except InvalidEvent as error:
        logger.warning("skipped offset %d of %s: %.200s", record.offset, record.topic, error)
        return None


async def decisions_span(log: Log) -> Span:
    return (await log.spans(DECISIONS)).get(DECISIONS_PARTITION, Span(0, 0))


async def latest_decision(log: Log) -> AnyDecision | None:
    async with aclosing(read_backwards(log, DECISIONS)) as records:
        async for record in records:
            if decision := read_decision(record):
                return decision
    return None


async def follow_records(
    log: Log, offset: int, topic_ids: dict[str, str] | None = None, batch: int = _BATCH
) -> AsyncGenerator[list[Record]]:
    """The records from `offset` on, for ever. A topic that is made again is read from its start.

    `topic_ids` says which topic `offset` lies in, and is kept up to date with the records.
    """
    outage, ids = Outage(), {} if topic_ids is None else topic_ids
    while True:
        try:
            start = {DECISIONS_PARTITION: offset}
            async with log.follow([DECISIONS], start, topic_ids=ids) as reader:
                while True:
                    records = await reader.poll(batch, 1.0, max_bytes=batch * _RECORD_BYTES)
                    outage.end()
                    if records:
                        offset = records[-1].offset + 1
                        ids.update(reader.topic_ids())
                        yield records
        except LogUnavailable as error:
            await outage.pause(error)


def read_records(log: Log, span: Span, batch: int = _BATCH) -> AsyncGenerator[list[Record]]:
    return read_span(log, DECISIONS_PARTITION, span, {}, batch, batch * _RECORD_BYTES)


async def _offset_before(log: Log, span: Span, seq: int) -> int:
    """An offset at or shortly before the decision `seq`.

    Offsets have gaps and `seq` has none, so each probe also bounds how near the decision can be.
    """
    low, high = span
    while seq > 1 and high - low > _SCAN:
        middle = (low + high) // 2
        found = await _first_decision(log, Span(middle, span.end))
        if found is None:
            high = middle
            continue
        offset, found_seq = found
        if found_seq <= seq:
            low = min(high, offset + seq - found_seq)
        else:
            high = min(middle, offset - (found_seq - seq))
    return low


async def _first_decision(log: Log, span: Span) -> tuple[int, int] | None:
    """The offset and `seq` of the first decision in `span`."""
    async with aclosing(read_records(log, span, batch=1)) as source:
        async for records in source:
            if decision := read_decision(records[0]):
                return records[0].offset, decision.seq
    return None
