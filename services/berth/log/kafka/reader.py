"""Follows committed records: one task fetches from each broker, and one watches the metadata."""

import asyncio
import time
from collections.abc import Collection, Container, Mapping, Sequence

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
from berth.log.kafka.addresses import Address
from berth.log.kafka.cluster import Cluster
from berth.log.kafka.connections import Connections
from berth.log.kafka.cursor import Cursor
from berth.log.kafka.failures import Failure
from berth.log.kafka.internals import Wanted, fetch_request, fetched_in
from berth.log.layout import TOPICS, is_followed

_LONG_POLL_MS = 500
_QUIET_POLL_MS = 7000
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
    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        start: Positions | None,
        topic_ids: Mapping[str, str],
    ) -> None:
        self._cluster = cluster
        self._topics = tuple(topics)
        self._named = {topic for topic in topics if not topic.endswith(".")}
        self._is_quiet = all(topic in TOPICS and TOPICS[topic].is_quiet for topic in topics)
        self._start = None if start is None else dict(start)
        # Of each topic that has had a position, and the topics that have since been made again.
        self._topic_ids = {t: id for t, id in topic_ids.items() if is_followed(t, self._topics)}
        self._remade: set[str] = set()
        # Its own connections, since a long poll holds up whatever is sent after it.
        self._connections = Connections(cluster.properties)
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
        await self._cluster.retry(self._discover)
        self._tasks[None] = asyncio.create_task(self._keep_discovering())

    async def close(self) -> None:
        try:
            # In a loop, since discovery may start a task while it is being cancelled.
            while running := [task for task in self._tasks.values() if task.cancel()]:
                await asyncio.wait(running, timeout=0.05)
        finally:
            self._connections.close()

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

    def topic_ids(self) -> dict[str, str]:
        return {topic: id for topic, id in self._topic_ids.items() if id}

    def reached(self, ends: Positions) -> bool:
        if self._remade:
            # An end that was taken in a deleted topic may never come in the new one.
            now = {key: c.end for key, c in self._cursors.items() if key[0] in self._remade}
            ends = {
                key: min(end, now.get(key, 0)) if key[0] in self._remade else end
                for key, end in ends.items()
            }
        return super().reached(ends)

    def lag(self) -> dict[Partition, int]:
        return {key: max(0, cursor.end - cursor.position) for key, cursor in self._cursors.items()}

    async def ends(self) -> Positions:
        if self._misses_a_topic():
            await self._cluster.retry(self._discover)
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
        # Even if nothing is taken, or a full partition that is paused would stop all fetching.
        self._room.set()
        while ready := [c for at, c in self._cursors.items() if c.has_records and at not in paused]:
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
        if self._cluster.outage:
            raise self._cluster.outage.with_traceback(None)
        patience = self._cluster.patience
        for since, failure in self._faults.values():
            if isinstance(failure, LogError) or time.monotonic() - since > patience:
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
            is_settled = self._is_quiet and not (self._faults or self._misses_a_topic())
            await _wait(self._stale, _SLOWEST_DISCOVER_SECONDS if is_settled else pause)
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
            await self._add(leaders, {topic: found[topic].id for topic, _ in leaders})
            self._assign(leaders)

    async def _add(self, found: Collection[Partition], ids: dict[str, str]) -> None:
        """Give a cursor to each partition that is new, or whose topic is."""
        remade = {t for t, id in ids.items() if id and (self._topic_ids.get(t) or id) != id}
        partitions = [each for each in found if each not in self._cursors or each[0] in remade]
        starts = await self._cluster.starts(partitions)
        ends = await self._cluster.ends(partitions)
        left_at = self._forget(remade)
        self._topic_ids |= ids
        for partition in partitions:
            position = starts[partition] if self._start is None else self._start.get(partition, 0)
            cursor = self._cursors[partition] = Cursor(partition, position, ends[partition])
            if partition in left_at:
                old, end = left_at[partition], ends[partition]
                cursor.losses.append(Span(end if end < old else 0, old))
            # Past the committed end may be within an open transaction. A fetch will tell.
            if position < starts[partition]:
                cursor.fit_into(Span(starts[partition], ends[partition]))

    def _forget(self, remade: set[str]) -> Positions:
        """Returns how far the topics are known to have gone before they were deleted."""
        if not remade:
            return {}
        left_at = {key: offset for key, offset in self.positions().items() if key[0] in remade}
        for partition in left_at:
            if cursor := self._cursors.pop(partition, None):
                left_at[partition] = max(cursor.end, cursor.position)
            (self._start or {}).pop(partition, None)
        self._remade |= remade
        return left_at

    def _assign(self, leaders: dict[Partition, Address | None]) -> None:
        for partition, cursor in list(self._cursors.items()):
            if partition in leaders:
                cursor.leader = leaders[partition]
            elif cursor.leader in self._faults and not cursor.has_records:
                # The topic is gone. Should it be back with the same id, reading goes on from here.
                self._start = (self._start or {}) | {partition: cursor.position}
                del self._cursors[partition]
        for leader in set(leaders.values()):
            task = self._tasks.get(leader)
            if leader and (task is None or (task.done() and not task.exception())):
                self._tasks[leader] = asyncio.create_task(self._keep_fetching(leader))

    async def _keep_fetching(self, broker: Address) -> None:
        while cursors := [cursor for cursor in self._cursors.values() if cursor.leader == broker]:
            wait_ms = _QUIET_POLL_MS if self._is_quiet else _LONG_POLL_MS
            if self._is_quiet and any(cursor.has_records for cursor in cursors):
                # No reading ahead, so a reader that pauses costs the broker nothing.
                self._room.clear()
                await self._room.wait()
            elif any(cursor.is_full for cursor in cursors):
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
        asked = {
            cursor: Wanted(cluster.full_name(topic), self._topic_ids[topic], n, cursor.fetch_offset)
            for cursor in cursors
            for topic, n in [cursor.partition]
        }
        if not asked:
            return
        # After a fault, an answer at once shows soonest that it is over.
        wait_ms = 0 if broker in self._faults else wait_ms
        request = fetch_request(list(asked.values()), wait_ms, POLL_BYTES, _PARTITION_BYTES)
        if self._is_quiet:  # The cluster would take so long a poll for a broker that froze.
            response = await self._connections.send(broker, request)
        else:
            response = await cluster.send(broker, request, connections=self._connections)
        cluster.check(getattr(response, "error_code", 0), f"read the pool {cluster.pool}")
        by_topic = {(key, w.number): c for c, w in asked.items() for key in (w.name, w.topic_id)}
        refusals = []
        for topic, number, error, stable, aborted, data in fetched_in(response):
            cursor = by_topic[topic, number]
            if cursor.fetch_offset != asked[cursor].offset:
                continue  # Its leader changed meanwhile, and the new one has answered.
            if error == _OUT_OF_RANGE:
                await self._refit(cursor)
            elif error:
                refusals.append((error, f"read {asked[cursor].name}"))
            else:
                cursor.add(data, aborted, stable)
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
