"""Looking into a topic's past."""

from collections.abc import AsyncGenerator

from berth.log.base import Log, Record

_FIRST_WINDOW = 200
_LARGEST_WINDOW = 50_000


async def read_backwards(
    log: Log, topic: str, limit: int | None = None, *, number: int = 0
) -> AsyncGenerator[Record]:
    """The records of a topic's partition `number`, newest first, from its last `limit` offsets."""
    partition = (topic, number)
    spans = await log.spans(topic)
    oldest, end = spans.get(partition, (0, 0))
    others = {other: span.end for other, span in spans.items()}
    if limit is not None:
        oldest = max(oldest, end - limit)
    window = _FIRST_WINDOW
    while end > oldest:
        start = max(oldest, end - window)
        found: list[Record] = []
        async with log.follow([topic], others | {partition: start}) as reader:
            while not reader.reached({partition: end}):
                records = await reader.poll(end - start, 0.05)
                found += (r for r in records if r.partition == number and r.offset < end)
        for record in reversed(found):
            yield record
        end, window = start, min(window * 10, _LARGEST_WINDOW)
