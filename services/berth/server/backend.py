"""All that the routes read and write."""

from collections.abc import Awaitable
from pathlib import Path

from berth.client.history.index import History
from berth.client.output.fetcher import OutputFetcher
from berth.client.producing.bus_producer import BusProducer
from berth.client.queries.local import LocalQueries
from berth.client.tokens import TokenStore
from berth.log.base import Log
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.store.mirror import Mirror


class Backend:
    def __init__(self, log: Log, history: Path | None, *, last: int | None = None) -> None:
        self.log = log
        self.mirror = Mirror(log)
        self.history = History(log, history, last=last)
        self.queries = LocalQueries(log, self.mirror, self.history)
        self.producer = BusProducer(log)
        self.tokens = TokenStore(log)
        self.output = OutputFetcher(log)

    def jobs(self, context: Context) -> list[Awaitable[None]]:
        following = ride_out_outages(context, self.mirror.follow)
        return [following, self.history.follow(), self.queries.keep_warm()]

    async def close(self) -> None:
        await self.output.close()
        await self.producer.close()
        self.history.close()
