"""The input topics, as batches of events in the order in which to apply them."""

import asyncio
from collections import Counter
from collections.abc import Container, Iterable
from functools import partial
from typing import Any, NamedTuple

from berth.log.base import Log, LogUnavailable, Partition, Positions, Reader, Record
from berth.model import topics
from berth.model.config import Config
from berth.model.events import Event, Submitted
from berth.model.topics import family
from berth.runtime.invalid import InvalidMessages
from berth.runtime.replies import Reply, refusal
from berth.scheduler.clock import PoolClock
from berth.wire.events import InvalidEvent, InvalidNotice, decode_record

INPUT_TOPICS = (topics.CONFIG, topics.NODES, topics.WORKLOADS, topics.TENANT_PREFIX, topics.REPORTS)

_CONFIG: Partition = (topics.CONFIG, 0)
_MAX_TENANT_LENGTH = 128
# How much later than its timestamp we may first hear of a record, as in a new tenant's topic.
_NEWS_MILLIS = 15_000
# After a gap this long in our polls, the reader needs as long to learn what it has missed.
_GAP_MILLIS = 2000


class _Paused:
    """The partitions that a poll leaves alone."""

    def __init__(self, partitions: Container[Partition], workloads: bool) -> None:
        self._partitions, self._workloads = partitions, workloads

    def __contains__(self, partition: Any) -> bool:
        is_held = self._workloads and family(partition[0]) == topics.WORKLOADS
        return is_held or partition in self._partitions


class Delivery(NamedTuple):
    events: list[Event]
    notices: list[InvalidNotice]
    # To the invalid messages that asked for one. Their `after_seq` is yet to be filled in.
    refusals: list[Reply]
    decode_seconds: float = 0


class Inbox:
    """Follows the inputs. `positions`, in `topic_ids`, lie just past all that `take` gave."""

    def __init__(
        self,
        log: Log,
        reader: Reader,
        read_until: int,
        clock: PoolClock,
        invalid: InvalidMessages,
    ) -> None:
        self.positions, self.topic_ids = reader.positions(), reader.topic_ids()
        # The last time at which nothing was left to read.
        self.read_until = read_until
        # While this is set, submissions wait in their topics.
        self.holds_workloads = False
        self._log = log
        self._reader = reader
        self._clock = clock
        self._invalid = invalid
        self._newest: dict[str, int] = {}
        self._config: Config | None = None
        self._queue_names: set[str] = set()
        # Where the config topic ended when we last had cause to ask, and what waits for that.
        self._config_end: int | None = None
        self._held: list[Record] = []
        self._read_ahead_to = 0
        # The partitions that have more bytes waiting than a step takes.
        self._bulky: set[Partition] = set()
        self._last_poll = self._polling_since = clock.now()

    @property
    def config_is_read(self) -> bool:
        return self._config_end is not None and self.positions.get(_CONFIG, 0) >= self._config_end

    async def take(
        self, limit: int, max_bytes: int, timeout: float, config: Config | None
    ) -> Delivery:
        """The next events. `config` is the one in force."""
        if self._config_end is None:
            await self._find_config_end()
        if not self.config_is_read:
            return await self._take_config(limit, max_bytes)
        records, self._held = self._held, []
        if records:
            delivery = self._decode(records)
        else:
            records = await self._poll(limit, max_bytes, timeout)
            delivery = self._decode(records)
            if records and self._may_overtake_config(delivery.events, config):
                await self._find_config_end()
                if self._positions_read()[_CONFIG] < (self._config_end or 0):
                    self._held = records
                    return await self._take_config(limit, max_bytes)
        self._check_config_topic(self._reader)
        self.positions, self.topic_ids = self._positions_read(), self._reader.topic_ids()
        self._note_time()
        return delivery

    def shift(self, millis: int, events: list[Event]) -> None:
        """The pool's time has moved since `take` returned `events`."""
        for event in events:
            if event.time is not None:
                event.time = max(0, event.time + millis)
        self.read_until = max(0, self.read_until + millis)
        self._last_poll += millis
        self._polling_since += millis
        self._newest = {topic: time + millis for topic, time in self._newest.items()}

    async def evidence_ends(self) -> Positions:
        """The ends of the topics that can stop a timer. A flood of submissions delays none."""
        ends = await self._reader.ends()
        return {where: end for where, end in ends.items() if family(where[0]) != topics.WORKLOADS}

    def reached(self, ends: Positions) -> bool:
        return all(self.positions.get(partition, 0) >= end for partition, end in ends.items())

    def lag_records(self) -> Counter[Partition]:
        lag: Counter[Partition] = Counter()
        for (topic, number), records in self._reader.lag().items():
            lag[family(topic), number] += records
        return lag

    def lag_seconds(self) -> dict[str, float]:
        now = self._clock.now()
        lag = dict.fromkeys(map(family, INPUT_TOPICS), 0.0)
        for (topic, _), records in self.lag_records().items():
            if records:
                lag[topic] = max(0, now - self._newest.get(topic, now)) / 1000
        return lag

    async def _poll(self, limit: int, max_bytes: int, timeout: float) -> list[Record]:
        """The bulky partitions share one allowance, and all others get one of their own first."""
        poll, records = partial(self._reader.poll, limit, max_bytes=max_bytes), []
        if self._bulky:
            records = await poll(0, paused=_Paused(self._bulky, self.holds_workloads))
        paused = _Paused((), workloads=True) if self.holds_workloads else ()
        records += await poll(0 if records else timeout, paused=paused)
        if self._bulky or _size(records) >= max_bytes:
            sizes: Counter[Partition] = Counter()
            for record in records:
                sizes[record.topic, record.partition] += _size([record])
            large = {partition for partition, size in sizes.items() if size > max_bytes // 2}
            lag = self._reader.lag()
            self._bulky = {partition for partition in self._bulky | large if lag.get(partition)}
        return records

    def _note_time(self) -> None:
        now = self._clock.now()
        if now - self._last_poll > _GAP_MILLIS:
            self._polling_since = now
        self._last_poll = now
        settled = max(self._polling_since + _GAP_MILLIS, self.read_until + _GAP_MILLIS // 20)
        if now > settled and not any(self._reader.lag().values()):
            self.read_until = now

    def _time_of(self, record: Record, now: int) -> int:
        """Its timestamp, unless the clock that made that must have been off."""
        if record.timestamp < max(0, self.read_until - _NEWS_MILLIS):
            return min(self.read_until, now) or now
        return min(record.timestamp, now)

    def _positions_read(self) -> Positions:
        positions = self._reader.positions()
        return positions | {_CONFIG: max(positions.get(_CONFIG, 0), self._read_ahead_to)}

    def _check_config_topic(self, reader: Reader) -> None:
        """Two readers share it, and would not notice at the same time that it is another."""
        known = self.topic_ids.get(topics.CONFIG)
        if known and reader.topic_ids().get(topics.CONFIG, known) != known:
            raise LogUnavailable(f"{self._log.pool}.{topics.CONFIG} was deleted and made again.")

    async def _find_config_end(self) -> None:
        self._config_end = (await self._reader.ends()).get(_CONFIG, 0)

    def _may_overtake_config(self, events: Iterable[Event], config: Config | None) -> bool:
        """Topics share no order, so what looks unknown may be in a config that is not read yet."""
        if config is None or self._reader.lag().get(_CONFIG):
            return True
        if config is not self._config:
            aliases = (alias for queue in config.queues.values() for alias in queue.aliases)
            self._config, self._queue_names = config, {*config.queues, *aliases}
        names, classes = self._queue_names, config.priority_classes
        return any(
            (event.queue not in names and f"{event.namespace}/{event.queue}" not in names)
            or (event.priority_class is not None and event.priority_class not in classes)
            for event in events
            if type(event) is Submitted
        )

    async def _take_config(self, limit: int, max_bytes: int) -> Delivery:
        """Read ahead on the config topic alone, so that no other input piles up meanwhile."""
        records: list[Record] = []
        size = 0
        start = {_CONFIG: self.positions.get(_CONFIG, 0)}
        async with self._log.follow([topics.CONFIG], start, topic_ids=self.topic_ids) as reader:
            ends = {_CONFIG: self._config_end or 0}
            while not reader.reached(ends) and len(records) < limit and size < max_bytes:
                more = await reader.poll(limit, 0.05, max_bytes=max_bytes)
                size += _size(more)
                records += more
            self._check_config_topic(reader)
            position = reader.positions()[_CONFIG]
        delivery = self._decode(records)
        self.positions[_CONFIG] = self._read_ahead_to = position
        return delivery

    def _decode(self, records: list[Record]) -> Delivery:
        loop = asyncio.get_running_loop()
        began, now = loop.time(), self._clock.now()
        # Each may depend on those before it: a report on a workload, a workload on the config.
        by_family: dict[str, list[Event]] = {family(topic): [] for topic in INPUT_TOPICS}
        notices, refusals, timestamp, time = [], [], None, now
        for record in records:
            topic = record.topic
            if record.offset < self._read_ahead_to and (topic, record.partition) == _CONFIG:
                continue
            kind = topic if topic in by_family else topics.WORKLOADS
            if record.timestamp != timestamp:  # The workloads of one batch share one number.
                timestamp, time = record.timestamp, self._time_of(record, now)
            self._newest[kind] = time
            try:
                if kind is not topic:
                    _check_tenant(topic)
                by_family[kind].append(decode_record(record.value, topic, time))
            except InvalidEvent as error:
                notices.append(self._invalid.notice(record, error))
                if answer := refusal(record.value, notices[-1], now):
                    refusals.append((topics.tenant_of(topic), answer))
        events = [event for group in by_family.values() for event in group]
        return Delivery(events, notices, refusals, loop.time() - began)


def _size(records: list[Record]) -> int:
    return sum([len(record.value or b"") + len(record.key or b"") for record in records])


def _check_tenant(topic: str) -> None:
    if not 0 < len(topics.tenant_of(topic) or "") <= _MAX_TENANT_LENGTH:
        raise InvalidEvent("wrong_topic", f"a tenant's name has 1 to {_MAX_TENANT_LENGTH} letters")
