"""Finding the reports of recent scheduling rounds."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from berth.client.decisions.lookback import read_backwards
from berth.client.target import Server, Target
from berth.log.base import Log
from berth.model import topics
from berth.model.following import RoundQuery
from berth.model.rounds import QueueRound, RoundReport
from berth.wire.codec import UNREADABLE, decoder, encode

# The scheduler writes about one report a second at most, in a transaction of two offsets.
_OFFSETS_SEARCHED = 20_000
# Reports can be large, and a window is held whole.
_WINDOW = 500
_HIGHLIGHTS: dict[str, Callable[[RoundReport | QueueRound], object]] = {
    "the latest": lambda _: True,
    "the latest that admitted": lambda part: part.admitted,
    "the latest that evicted": lambda part: part.evicted,
}

_decode_report: Callable[[bytes], RoundReport] = decoder(RoundReport)


class Highlights:
    """Show it the reports that a query matches, newest first."""

    def __init__(self, query: RoundQuery) -> None:
        self.missing = dict(_HIGHLIGHTS)
        self._is_of_a_queue = query.queue is not None

    def titles(self, report: RoundReport) -> list[str]:
        subject = report.queues[0] if self._is_of_a_queue else report
        titles = [title for title, test in self.missing.items() if test(subject)]
        for title in titles:
            del self.missing[title]
        return titles


async def read_rounds(target: Target, query: RoundQuery) -> list[RoundReport]:
    """The newest come first."""
    if not isinstance(target, Server):
        async with target.open() as log:
            return [report async for report in search_rounds(log, query) if report]
    from berth.client.http import Connection

    async with Connection(target) as connection:
        batches = connection.lines("/rounds", query)
        lines = [line async for batch in batches for line in batch]
    return [connection.decode(_decode_report, line) for line in lines]


async def search_rounds(log: Log, query: RoundQuery) -> AsyncGenerator[RoundReport | None]:
    """Newest first. It gives None for each that it passes over, so that a server can pause."""
    queue, last = query.queue, query.last
    highlights, found = Highlights(query), 0
    quoted = b"" if queue is None else encode(queue.encode(errors="replace").decode())
    limit = _OFFSETS_SEARCHED + 2 * (last or 0)
    source = read_backwards(log, topics.ROUNDS, limit, largest_window=_WINDOW)
    async with aclosing(source):
        async for record in source:
            data = record.value or b""
            report = _part_about(queue, data) if quoted in data else None
            if report is None or not (last or highlights.titles(report)):
                yield None
                continue
            yield report
            found += 1
            if found == last or not highlights.missing:
                return


def _part_about(queue: str | None, data: bytes) -> RoundReport | None:
    try:
        report = _decode_report(data)
    except UNREADABLE:
        return None
    if queue is None:
        return report
    report.queues = [part for part in report.queues if part.queue == queue]
    return report if report.queues else None
