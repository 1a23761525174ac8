"""Follows committed records: one task fetches from each broker, and one watches the metadata."""

import asyncio
import time
from collections.abc import Container, Sequence

from aiokafka.protocol.fetch import FetchRequest

from berth.log.base import (
    POLL_BYTES,
    LogError,
    LogUnavailable,
    Partition,
    Positions,
    Reader,
    Record,
    Span,
)
from berth.log.kafka import unpacking
from berth.log.kafka.cluster import PATIENCE_SECONDS, READ_COMMITTED, Address, Channel, Cluster
from berth.log.kafka.cursor import Cursor
from berth.log.kafka.failures import Failure
from berth.log.layout import is_followed

_LONG_POLL_MS = 500
_PARTITION_BYTES = 2 << 20
_OUT_OF_RANGE = 1
_RETRY_SECONDS = 0.1
_DISCOVER_SECONDS = 1.0
# Finding topics by prefix lists the whole cluster. That gets at most this share of our time.
_DISCOVER_SHARE = 0.02
_SLOWEST_DISCOVER_SECONDS = 10.0


async def _wait(event: asyncio.Event, seconds: float) -> None:
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
    event.clear()


class KafkaReader(Reader):
    def __init__(self, cluster: Cluster, topics: Sequence[str], start: Positions | None) -> None:
        self._cluster = cluster
        self._topics = tuple(topics)
        self._named = {topic for topic in topics if not topic.endswith(".")}
        self._start = None if start is None else dict(start)
        # Its own connections, since a long poll holds up whatever is sent after it.
        self._channel = Channel(cluster.properties)
        # In the order of their next turns.
        self._cursors: dict[Partition, Cursor] = {}
        # Both by broker, or under None for the metadata.
        self._tasks: dict[Address | None, asyncio.Task[None]] = {}
        self._faults: dict[Address | None, tuple[float, Failure]] = {}
        self._news = asyncio.Event()
        self._room = asyncio.Event()
        self._stale = asyncio.Event()
        self._discovering = asyncio.Lock()

    async def open(self) -> None:
        await self._cluster.patiently(self._discover)
        self._tasks[None] = asyncio.create_task(self._keep_discovering())

    async def close(self) -> None:
        try:
            # In a loop, since discovery may start a task while it is being cancelled.
            while running := [task for task in self._tasks.values() if task.cancel()]:
                await asyncio.wait(running, timeout=0.05)
        finally:
            self._channel.close()

    async def poll(
        self,
        limit: int,
        timeout: float,
        *,
        max_bytes: int = POLL_BYTES,
        paused: Container[Partition] = (),
    ) -> list[Record]:
        deadline = time.monotonic() + timeout
        await asyncio.sleep(0)
        while True:
            self._raise_if_broken()
            if records := self._take(limit, max_bytes, paused):
                return records
            left = deadline - time.monotonic()
            # While a broker is failing, an empty answer would pass for silence on the topics.
            if left <= 0 and not self._faults:
                return []
            await _wait(self._news, left if left > 0 else _RETRY_SECONDS)

    def positions(self) -> Positions:
        found = {partition: cursor.position for partition, cursor in self._cursors.items()}
        asked = (self._start or {}).items()
        return {key: offset for key, offset in asked if is_followed(key[0], self._topics)} | found

    def lag(self) -> dict[Partition, int]:
        return {key: max(0, cursor.end - cursor.position) for key, cursor in self._cursors.items()}

    async def ends(self) -> Positions:
        if self._misses_a_topic():
            await self._cluster.patiently(self._discover)
        cursors = dict(self._cursors)
        ends = await self._cluster.ends(cursors)
        for partition, end in ends.items():
            cursors[partition].end = max(end, cursors[partition].end)
        return ends

    def take_losses(self) -> list[tuple[Partition, Span]]:
        losses = [(key, span) for key, cursor in self._cursors.items() for span in cursor.losses]
        for partition, _ in losses:
            self._cursors[partition].losses = []
        return losses

    def _take(self, limit: int, max_bytes: int, paused: Container[Partition]) -> list[Record]:
        records: list[Record] = []
        size = 0
        while ready := [c for at, c in self._cursors.items() if c.has_records and at not in paused]:
            self._room.set()
            share = max(1, (limit - len(records)) // len(ready))
            inflated = sum(cursor.inflated_bytes for cursor in ready)
            for cursor in ready:
                if len(records) >= limit or size >= max_bytes:
                    return records
                # Or each partition could hold the limit. Those that hold some make room by reading.
                if inflated > unpacking.MAX_INFLATED_BYTES and cursor.must_inflate:
                    continue
                inflated -= cursor.inflated_bytes
                size += cursor.take(share, records, max_bytes - size)
                inflated += cursor.inflated_bytes
                self._cursors[cursor.partition] = self._cursors.pop(cursor.partition)
        return records

    def _raise_if_broken(self) -> None:
        for task in self._tasks.values():
            if task.done():
                task.result()
        for since, failure in self._faults.values():
            if isinstance(failure, LogError) or time.monotonic() - since > PATIENCE_SECONDS:
                raise failure.with_traceback(None)

    async def _note_fault(self, source: Address | None, failure: Failure) -> None:
        since, _ = self._faults.get(source, (time.monotonic(), None))
        self._faults[source] = (since, failure)
        self._stale.set()
        self._news.set()
        await asyncio.sleep(_RETRY_SECONDS)

    def _misses_a_topic(self) -> bool:
        return not self._named <= {topic for topic, _ in self._cursors}

    async def _keep_discovering(self) -> None:
        cost = 0.0
        while True:
            pause = _DISCOVER_SECONDS / 5 if self._misses_a_topic() else _DISCOVER_SECONDS
            pause = min(max(pause, cost / _DISCOVER_SHARE), _SLOWEST_DISCOVER_SECONDS)
            await _wait(self._stale, pause)
            began = time.thread_time()
            try:
                await self._discover()
            except (LogError, LogUnavailable) as failure:
                await self._note_fault(None, failure)
            else:
                self._faults.pop(None, None)
                cost = time.thread_time() - began

    async def _discover(self) -> None:
        cluster = self._cluster
        async with self._discovering:
            found = await cluster.describe(self._named)
            if len(self._named) < len(set(self._topics)):
                found = await cluster.describe(None) | found
            leaders: dict[Partition, Address | None] = {}
            for topic, info in found.items():
                if is_followed(topic, self._topics):
                    cluster.check(info.error, f"read {cluster.full_name(topic)}")
                    leaders |= {(topic, number): at for number, at in info.leaders.items()}
            for partition, leader in leaders.items():
                if leader is None:
                    raise cluster.leaderless(partition)
            await self._add([partition for partition in leaders if partition not in self._cursors])
            self._assign(leaders)

    async def _add(self, partitions: list[Partition]) -> None:
        starts = await self._cluster.starts(partitions)
        ends = await self._cluster.ends(partitions)
        for partition in partitions:
            position = starts[partition] if self._start is None else self._start.get(partition, 0)
            cursor = self._cursors[partition] = Cursor(partition, position, ends[partition])
            # Past the committed end may be within an open transaction. A fetch will tell.
            if position < starts[partition]:
                cursor.fit_into(Span(starts[partition], ends[partition]))

    def _assign(self, leaders: dict[Partition, Address | None]) -> None:
        for partition, cursor in list(self._cursors.items()):
            if partition in leaders:
                cursor.leader = leaders[partition]
            elif cursor.leader in self._faults and not cursor.has_records:
                # The topic is gone. If it comes back, it is read from this position again.
                self._start = (self._start or {}) | {partition: cursor.position}
                del self._cursors[partition]
        for leader in set(leaders.values()):
            task = self._tasks.get(leader)
            if leader and (task is None or (task.done() and not task.exception())):
                self._tasks[leader] = asyncio.create_task(self._keep_fetching(leader))

    async def _keep_fetching(self, broker: Address) -> None:
        while cursors := [cursor for cursor in self._cursors.values() if cursor.leader == broker]:
            wait_ms = _LONG_POLL_MS
            if any(cursor.is_full for cursor in cursors):
                # A long poll without the full partitions would leave them waiting once drained.
                self._room.clear()
                await self._room.wait()
                wait_ms = 0
            try:
                await self._fetch(broker, [c for c in cursors if not c.is_full], wait_ms)
            except (LogError, LogUnavailable) as failure:
                await self._note_fault(broker, failure)
            else:
                self._faults.pop(broker, None)
        self._faults.pop(broker, None)

    async def _fetch(self, broker: Address, cursors: list[Cursor], wait_ms: int) -> None:
        cluster = self._cluster
        asked = {cursor.partition: (cursor, cursor.fetch_offset) for cursor in cursors}
        wanted = [
            (cluster.full_name(topic), [(number, offset, _PARTITION_BYTES)])
            for (topic, number), (_, offset) in asked.items()
        ]
        if not wanted:
            return
        # After a fault, an answer at once shows soonest that it is over.
        wait_ms = 0 if broker in self._faults else wait_ms
        request = FetchRequest(wait_ms, 1, POLL_BYTES, READ_COMMITTED, wanted)
        response = await self._channel.send(broker, request)
        cluster.check(getattr(response, "error_code", 0), f"read the pool {cluster.pool}")
        refusals = []
        for name, answers in response.topics:
            for number, error, _, stable, _, aborted, *_, data in answers:
                cursor, offset = asked[cluster.short_name(name), number]
                if cursor.fetch_offset != offset:
                    continue  # Its leader changed meanwhile, and the new one has answered.
                if error == _OUT_OF_RANGE:
                    await self._refit(cursor)
                elif error:
                    refusals.append((error, f"read {name}"))
                else:
                    cursor.add(data or b"", aborted or [], stable)
                if cursor.has_records:
                    self._news.set()
        for refusal in refusals:
            cluster.check(*refusal)

    async def _refit(self, cursor: Cursor) -> None:
        partition = cursor.partition
        self._cluster.committed.pop(partition, None)
        starts = await self._cluster.starts([partition])
        ends = await self._cluster.ends([partition])
        cursor.fit_into(Span(starts[partition], ends[partition]))
