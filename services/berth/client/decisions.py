"""Reading the decisions topic from any `seq`, through outages."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from berth.client.outages import Outage, logger, persist
from berth.log.base import Log, LogUnavailable, Record, Span
from berth.model.decisions import AnyDecision
from berth.model.errors import BerthError
from berth.model.limits import LATEST_TIME
from berth.model.topics import DECISIONS, DECISIONS_PARTITION
from berth.wire.codec import UNREADABLE, decode_decision
from berth.wire.events import InvalidEvent

_BATCH = 5000
# Reading this many offsets costs about as much as one more probe.
_SCAN = 2000
_TAIL = 50


class DecisionsExpired(BerthError):
    """The decisions that were asked for are older than the topic keeps."""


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
    log: Log, from_seq: int | None = None, *, follow: bool = True
) -> AsyncGenerator[list[tuple[AnyDecision, Record]]]:
    """As `follow_decisions`, with the record that each was read from."""

    async def locate() -> Span:
        span = await decisions_span(log)
        start = span.end if from_seq is None else await _offset_before(log, span, from_seq)
        return Span(start, span.end)

    start, end = await (persist(locate) if follow else locate())
    wanted, unreadable = from_seq or 0, 0
    source = follow_records(log, start) if follow else read_records(log, Span(start, end))
    async with aclosing(source):
        async for records in source:
            batch: list[tuple[AnyDecision, Record]] = []
            for record in records:
                if (decision := read_decision(record)) is None:
                    unreadable += 1
                elif decision.seq >= wanted:
                    # A damaged record leaves a gap too, and has had its warning.
                    if wanted and not batch and decision.seq > wanted + unreadable:
                        raise DecisionsExpired(
                            f"decisions {wanted:,} to {decision.seq - 1:,} of the pool {log.pool} "
                            f"have expired: start from seq {decision.seq} or later"
                        )
                    batch.append((decision, record))
                    wanted, unreadable = decision.seq + 1, 0
            if batch:
                yield batch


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
    oldest, end = await decisions_span(log)
    while end > oldest:
        start = max(oldest, end - _TAIL)
        tail = [r async for records in read_records(log, Span(start, end)) for r in records]
        if decision := next(filter(None, map(read_decision, reversed(tail))), None):
            return decision
        end = start
    return None


async def follow_records(
    log: Log, offset: int, topic_ids: dict[str, str] | None = None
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
                    records = await reader.poll(_BATCH, 1.0)
                    outage.end()
                    if records:
                        offset = records[-1].offset + 1
                        ids.update(reader.topic_ids())
                        yield records
        except LogUnavailable as error:
            await outage.pause(error)


async def read_records(log: Log, span: Span, batch: int = _BATCH) -> AsyncGenerator[list[Record]]:
    """The records in `span`, which must not reach past the committed end."""
    if span.start >= span.end:
        return
    async with log.follow([DECISIONS], {DECISIONS_PARTITION: span.start}) as reader:
        while not reader.reached({DECISIONS_PARTITION: span.end}):
            if records := [r for r in await reader.poll(batch, 0.05) if r.offset < span.end]:
                yield records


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
