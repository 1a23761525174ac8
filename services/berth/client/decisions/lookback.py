"""Looking into a topic's past."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from berth.log.base import Log, Partition, Positions, Record, Span, ends_of

_FIRST_WINDOW = 200
_LARGEST_WINDOW = 50_000
# A poll of this size takes a few milliseconds, so that a server can answer others in between.
_BATCH, _BATCH_BYTES = 1000, 1 << 20


async def read_backwards(
    log: Log, topic: str, limit: int | None = None, *, largest_window: int = _LARGEST_WINDOW
) -> AsyncGenerator[Record]:
    """The records of a topic's first partition, newest first, from its last `limit` offsets."""
    partition = (topic, 0)
    spans = await log.spans(topic)
    oldest, end = spans.get(partition, (0, 0))
    if limit is not None:
        oldest = max(oldest, end - limit)
    ends = ends_of(spans)
    for window in windows_backwards(Span(oldest, end), _FIRST_WINDOW, largest_window):
        found = [each async for some in read_span(log, partition, window, ends) for each in some]
        for record in reversed(found):
            yield record


def windows_backwards(span: Span, size: int, largest: int = _LARGEST_WINDOW) -> Iterator[Span]:
    """The parts of `span` from its end. They grow, since what is sought is most often recent."""
    oldest, end = span
    while end > oldest:
        yield Span(start := max(oldest, end - size), end)
        end, size = start, min(4 * size, largest)


async def read_between(
    log: Log, topic: str, since: int, until: int
) -> AsyncGenerator[list[Record]]:
    """The records with these timestamps, partition by partition. A batch may be empty."""
    spans = await log.spans(topic)
    ends = ends_of(spans)
    for partition, span in spans.items():
        start = await _offset_before(log, partition, span, ends, since)
        async with aclosing(read_span(log, partition, Span(start, span.end), ends)) as source:
            async for records in source:
                yield [record for record in records if since <= record.timestamp <= until]
                if min(record.timestamp for record in records) > until:
                    break


async def _offset_before(
    log: Log, partition: Partition, span: Span, ends: Positions, time: int
) -> int:
    low, high = span
    while high - low > 4 * _BATCH:
        middle = (low + high) // 2
        async with aclosing(read_span(log, partition, Span(middle, high), ends, 1)) as source:
            first = await anext(source, None)
        low, high = (middle, high) if first and first[0].timestamp < time else (low, middle)
    return low


async def read_span(
    log: Log,
    partition: Partition,
    span: Span,
    ends: Positions,
    batch: int = _BATCH,
    max_bytes: int = _BATCH_BYTES,
) -> AsyncGenerator[list[Record]]:
    """`span` must not pass the committed end. `ends` keeps other partitions out of the way."""
    if span.start >= span.end:
        return
    topic, number = partition
    async with log.follow([topic], ends | {partition: span.start}) as reader:
        while not reader.reached({partition: span.end}):
            polled = await reader.poll(batch, 0.05, max_bytes=max_bytes)
            if records := [r for r in polled if r.partition == number and r.offset < span.end]:
                yield records
