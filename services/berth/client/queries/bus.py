"""The queries of a command on the bus: it reads the state once, and answers exactly."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from berth.client.decisions.lookback import read_backwards
from berth.client.decisions.reading import read_decision
from berth.client.queries.state import StateQueries
from berth.client.values import End
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Log, LogError, Positions
from berth.model import topics
from berth.model.explanation import Explanation
from berth.model.timetext import format_duration
from berth.runtime.clock import wall_clock
from berth.store.follower import read_state

if TYPE_CHECKING:
    from berth.client.history.index import History

# How far back to look for a workload that the scheduler does not hold.
_DECISIONS_SEARCHED = 100_000
_RECORDS_SAMPLED = 200
_INPUTS = (topics.CONFIG, topics.WORKLOADS, topics.REPORTS, topics.NODES)
_OVERDUE_MILLIS = 5000


class BusQueries(StateQueries):
    def __init__(
        self, bus: Bus, log: Log, engine: Engine, warnings: list[str], stack: AsyncExitStack
    ) -> None:
        super().__init__(log)
        self._bus, self._address, self._saved, self._stack = bus, bus.address, engine, stack
        self._known_warnings, self._loaded_time = warnings, wall_clock()
        self._history: History | None = None

    async def explain_known(self, id: str) -> Explanation | None:
        return self._saved.view.explain(id, wall_clock())

    @property
    def _engine(self) -> Engine:
        return self._saved

    def _read_time(self) -> int:
        return self._loaded_time

    def _warnings(self) -> list[str]:
        return self._known_warnings

    async def _last_decision(self, id: str) -> End | None:
        key = id.encode(errors="replace")
        async with aclosing(
            read_backwards(self._log, topics.DECISIONS, _DECISIONS_SEARCHED)
        ) as all_:
            async for record in all_:
                if record.key == key and isinstance(end := read_decision(record), End):
                    return end
        return None

    async def _current_history(self) -> "History":
        from berth.client.history.index import open_history

        if self._history is None:
            self._history = await self._stack.enter_async_context(open_history(self._bus))
        return self._history


@asynccontextmanager
async def open_bus_queries(bus: Bus) -> AsyncIterator[BusQueries]:
    async with bus.open() as log, AsyncExitStack() as stack:
        saved = await read_state(log)
        warnings = await _unread_input(log, saved.head.positions())
        yield BusQueries(bus, log, saved.engine, warnings, stack)


async def _unread_input(log: Log, positions: Positions) -> list[str]:
    """A warning, if no scheduler keeps the saved state up to date."""
    asked = wall_clock()
    with suppress(LogError):  # A viewer need not have the right to read the inputs.
        oldest = await _oldest_unread(log, positions)
        if oldest is not None and asked - oldest > _OVERDUE_MILLIS:
            return [
                f"The pool {log.pool} has input that no scheduler has read for "
                f"{format_duration(asked - oldest)}. Is `berth scheduler` or `berth up` running?"
            ]
    return []


async def _oldest_unread(log: Log, positions: Positions) -> int | None:
    start = {partition: at for partition, at in positions.items() if partition[0] in _INPUTS}
    async with log.follow(_INPUTS, start) as reader:
        ends = await reader.ends()
        while not reader.reached(ends):
            if records := await reader.poll(_RECORDS_SAMPLED, 0.05):
                return min(record.timestamp for record in records)
    return None
