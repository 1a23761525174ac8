"""What the history says of finished work, of use and of cost."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from berth.client.decisions.reading import decisions_span, read_decision
from berth.client.history.feed import HistoryFeed, history_path
from berth.client.outages import logger
from berth.history import records as lookup
from berth.history.billing import Billing
from berth.history.entries import prices_in
from berth.history.file import Damaged, Unavailable, read_head
from berth.history.search import Search
from berth.history.usage import queue_usage
from berth.log import Bus
from berth.log.base import Log, LogUnavailable
from berth.model.config import Config
from berth.model.decisions import Admitted
from berth.model.history import Bill, BillQuery, QueueUsage, UsageQuery, WorkloadRecord
from berth.model.listings import WorkloadPage, WorkloadQuery

_BILL_TURN_SECONDS = 0.004


class History(HistoryFeed):
    """It answers from the index as that is: call `fresh` first."""

    def find(self, id: str) -> WorkloadRecord | None:
        """The latest use of an id, live or finished."""
        if self._generation is not None:
            with suppress(UnicodeEncodeError), self._reading() as database:
                return lookup.find(database, id)
        return None

    def finished(self, query: WorkloadQuery) -> WorkloadPage:
        """The finished and rejected work that matches, the latest first."""
        if self._generation is not None:
            with suppress(UnicodeEncodeError), self._reading() as database:
                return Search(database, query).page(read_head(database).finished)
        return WorkloadPage(items=[])

    def usage(self, queue: str, query: UsageQuery, now: int) -> QueueUsage:
        with self._reading() as database:
            return queue_usage(database, read_head(database), queue, query, now)

    async def bill(
        self, query: BillQuery, now: int, config: Callable[[], Awaitable[Config | None]]
    ) -> Bill:
        """`config` gives today's, and is called only if none was among the decisions."""
        with self._explained(), self._file.connection() as own, self._reading(own):
            billing = Billing(own, query, now)
            assumed = None if billing.knows_prices() else await config()
            await self._in_turns(
                billing.work(prices_in(assumed) if assumed else {}), _BILL_TURN_SECONDS
            )
        return billing.bill

    def is_empty(self) -> bool:
        with self._reading() as database:
            return read_head(database).first_time is None

    async def admission(
        self, record: WorkloadRecord, attempt: int | None = None
    ) -> Admitted | None:
        """The decision that admitted this attempt or the last one, unless it has expired."""
        seqs = [each.admission_seq for each in record.attempts if attempt in (None, each.attempt)]
        with self._reading() as database:
            offset = lookup.admission_offset(database, record.id, seqs[-1]) if seqs else None
        if offset is None:
            return None
        found = await self._record_at(offset, await decisions_span(self.log))
        decision = read_decision(found) if found else None
        # In a topic that was made again, the offset is another decision's.
        if isinstance(decision, Admitted) and (decision.seq, decision.id) == (seqs[-1], record.id):
            return decision
        return None

    @contextmanager
    def _reading(self, database: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._file.reading(database) as snapshot:
            yield snapshot

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """To a reader, trouble with the file is an outage."""
        try:
            with self._file.explained():
                yield
        except Unavailable as error:
            if isinstance(error, Damaged):
                self._trouble = error
            raise LogUnavailable(f"{error} Try again shortly.") from error


@asynccontextmanager
async def open_history(bus: Bus) -> AsyncIterator[History]:
    """For a command: a feed that has caught up, and goes on following."""
    async with bus.open() as log:
        try:
            feed = await _caught_up(log, history_path(bus))
        except Unavailable as error:
            logger.warning("%s Using a temporary one.", error)
            feed = await _caught_up(log, None)
        following = asyncio.create_task(feed.follow())
        try:
            yield feed
        finally:
            following.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await following
            finally:
                feed.close()


async def _caught_up(log: Log, path: Path | None) -> History:
    feed = History(log, path)
    try:
        await feed.catch_up()
    except BaseException:
        feed.close()
        raise
    return feed
