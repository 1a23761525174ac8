"""A log in memory with the worst behaviour that the `Log` interface allows.

Any call may be slow, fail, freeze its process or kill it. A commit that failed may have happened,
or may happen later. Offsets have gaps, and readers hear of some topics later than of others.
Commits may be held to a rate, and a topic may be deleted and made again.
"""

import asyncio
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

from berth.log.base import POLL_BYTES, Fenced, Log, LogUnavailable, Reader, Record, Span, Writer
from berth.log.layout import TOPICS, is_followed, settings_of
from berth.log.roles import ROLES
from tests.faults.virtual_time import virtual_clock

POOL = "pool"
SESSION_TIMEOUT = 6
TRANSACTION_TIMEOUT = 30
# As on a cluster that keeps to Kafka's default for what is no input.
MAX_OUTPUT_BYTES = 1 << 20


def now():
    return asyncio.get_running_loop().time()


class Topic:
    def __init__(self, id="0"):
        self.id = id
        self.records = []
        self.start = self.end = 0

    def read(self, position, limit):
        first = bisect_left(self.records, position, key=lambda record: record.offset)
        return self.records[first : first + limit]


class Cluster:
    def __init__(self, random, *, fault_rate=0.0, fencing=True):
        self.random = random
        self.fault_rate = fault_rate
        self.fencing = fencing
        self.topics = {name: Topic() for name in TOPICS}
        self.leaders = {}
        self.down_until = 0
        self.bytes_a_second = math.inf
        self.commit_sizes = []
        self.faults = Counter()
        self.records_read = Counter()
        self.readers = []

    def append(self, batch, *, marker=False):
        for name, messages in batch.items():
            topic = self.topics.setdefault(name, Topic())
            limit = settings_of(name).max_record_bytes
            limit = limit if settings_of(name).is_input else MAX_OUTPUT_BYTES
            for key, value in messages:
                assert len(value or b"") <= limit, f"{name} refuses {len(value):,} bytes"
                topic.records.append(Record(name, 0, topic.end, virtual_clock(), key, value))
                topic.end += 1
            topic.end += marker
        for reader in self.readers:
            if any(is_followed(name, reader.followed) for name in batch):
                reader.news.set()

    def abort(self, batch):
        for name, messages in batch.items():
            self.topics[name].end += len(messages) + 1

    def compact(self, name):
        topic = self.topics[name]
        newest = {record.key: record for record in topic.records}
        topic.records = [r for r in topic.records if newest[r.key] is r and r.value is not None]

    def expire(self, name, before):
        topic = self.topics[name]
        topic.start = before
        topic.records = topic.read(before, len(topic.records))

    def remake(self, name):
        self.topics[name] = Topic(str(int(self.topics[name].id) + 1))

    def ids(self, names):
        return {name: self.topics[name].id for name in names if name in self.topics}

    def values(self, name):
        return [record.value for record in self.topics[name].records]

    def latest(self, name):
        values = {record.key: record.value for record in self.topics[name].records}
        return {key.decode(): value for key, value in values.items() if value is not None}

    async def until_up(self):
        while now() < self.down_until:
            await asyncio.sleep(self.down_until - now() + self.random.random())

    def strikes(self, fault, weight=1):
        hit = self.random.random() < self.fault_rate * weight
        self.faults[fault] += hit
        return hit


class Process:
    """One life of a service. It stands in for the service's `Bus`."""

    pool = POOL
    address = "memory"

    def __init__(self, cluster):
        self.cluster = cluster
        self.task = None
        self.dead = False
        self.silent_since = self.frozen_until = 0

    def open(self):
        return MemoryLog(self)

    def kill(self):
        self.dead, self.silent_since = True, now()
        self.task.cancel()

    def freeze(self, seconds):
        if now() >= self.frozen_until:
            self.silent_since, self.frozen_until = now(), now() + seconds

    def is_presumed_dead(self):
        silent = self.dead or now() < self.frozen_until
        return silent and now() - self.silent_since > SESSION_TIMEOUT

    async def call(self, weight=1):
        """Half of a round trip."""
        cluster, random = self.cluster, self.cluster.random
        await asyncio.sleep(random.uniform(0, 1.5 if cluster.strikes("delay", weight) else 0.004))
        if self.task and cluster.strikes("freeze", weight / 2):
            self.freeze(random.uniform(1, 25))
        if self.task and cluster.strikes("crash", weight / 2):
            self.kill()
        if now() < self.frozen_until:
            await asyncio.sleep(self.frozen_until - now())
        if self.dead:
            raise asyncio.CancelledError
        # A client hides a short outage behind its own retries.
        if now() < cluster.down_until:
            await asyncio.sleep(min(cluster.down_until - now() + 0.001, 20))
        if now() < cluster.down_until or cluster.strikes("error", weight / 2):
            raise LogUnavailable("The broker did not answer.")


class MemoryLog(Log):
    pool = POOL

    def __init__(self, process):
        self._process = process
        self._cluster = process.cluster

    async def close(self):
        pass

    async def ensure_topics(self, extra=()):
        await self._process.call()
        self._cluster.append(dict.fromkeys(extra, ()))
        return []

    async def topic_ids(self, topics):
        await self._process.call()
        return self._cluster.ids(topics)

    async def publish(self, batch):
        await self._process.call()
        self._cluster.append(batch)
        await self._process.call()

    async def spans(self, topic):
        await self._process.call()
        found = self._cluster.topics.get(topic)
        return {(topic, 0): Span(found.start, found.end)} if found else {}

    @asynccontextmanager
    async def follow(self, topics, start=None, *, topic_ids=None):
        await self._process.call()
        reader = MemoryReader(self._process, topics, start, topic_ids)
        self._cluster.readers.append(reader)
        try:
            yield reader
        finally:
            self._cluster.readers.remove(reader)

    @asynccontextmanager
    async def lead(self, role):
        leaders, writer = self._cluster.leaders, MemoryWriter(self._process, role)
        await self._process.call()
        while role in leaders and not (
            leaders[role].left or leaders[role].process.is_presumed_dead()
        ):
            await asyncio.sleep(1)
            await self._process.call(0.2)
        leaders[role], writer.topic_ids = writer, self._cluster.ids(ROLES[role].writes)
        try:
            await self._process.call()
            yield writer
        finally:
            writer.left = not self._process.dead


class MemoryWriter(Writer):
    def __init__(self, process, role):
        self.process = process
        self.left = False
        self.topic_ids = {}
        self._role = role
        self._spent = False

    async def commit(self, batch):
        assert not self._spent, "A writer was used after an error, or for two commits at once."
        cluster, self._spent = self.process.cluster, True
        batch = {topic: list(messages) for topic, messages in batch.items()}
        await self.process.call()
        await self._send(batch)
        if cluster.strikes("late commit"):
            asyncio.get_running_loop().call_later(cluster.random.uniform(0, 1), self._land, batch)
            raise LogUnavailable("The commit timed out.")
        if cluster.strikes("abort"):
            cluster.abort(batch)
            raise LogUnavailable("The transaction was aborted.")
        if not self._land(batch):
            cluster.faults["fenced"] += 1
            raise Fenced("Another writer leads.")
        if cluster.strikes("lost answer"):
            raise LogUnavailable("The commit timed out.")
        await self.process.call()
        self._spent = False

    async def _send(self, batch):
        cluster = self.process.cluster
        size = sum(len(value or b"") for messages in batch.values() for _, value in messages)
        cluster.commit_sizes.append(size)
        if seconds := size / cluster.bytes_a_second:
            await asyncio.sleep(min(seconds, TRANSACTION_TIMEOUT))
        if seconds > TRANSACTION_TIMEOUT:
            cluster.abort(batch)
            raise LogUnavailable("The transaction timed out.")

    def _land(self, batch):
        cluster = self.process.cluster
        allowed = cluster.leaders[self._role] is self or not cluster.fencing
        allowed &= cluster.ids(self.topic_ids) == self.topic_ids
        if allowed:
            cluster.append(batch, marker=True)
        return allowed


class MemoryReader(Reader):
    def __init__(self, process, followed, start, topic_ids):
        self.followed = tuple(followed)
        self.news = asyncio.Event()
        self._process = process
        self._cluster = process.cluster
        self._start = None if start is None else dict(start)
        self._ids = dict(topic_ids or {})
        self._positions = {}
        self._heard = {}
        self._losses = []
        self._held_back_until = defaultdict(float)
        self._topics()

    def _topics(self):
        topics = {n: t for n, t in self._cluster.topics.items() if is_followed(n, self.followed)}
        for name, topic in topics.items():
            first = topic.start if self._start is None else self._start.get((name, 0), 0)
            position = self._positions.setdefault((name, 0), first)
            if self._ids.setdefault(name, topic.id) != topic.id:
                self._losses.append(((name, 0), Span(0, position)))
                self._ids[name] = topic.id
                self._positions[name, 0] = self._heard[name, 0] = position = 0
            if position < topic.start:
                self._losses.append(((name, 0), Span(position, topic.start)))
                self._positions[name, 0] = topic.start
        return topics

    async def poll(self, limit, timeout, *, max_bytes=POLL_BYTES, paused=()):
        ends = {(name, 0): t.end for name, t in self._topics().items() if (name, 0) not in paused}
        if timeout and self.reached(ends):
            self.news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self.news.wait()
        if now() < self._cluster.down_until:  # A fetch that fails looks like a quiet topic.
            await asyncio.sleep(timeout)
            return []
        await self._process.call(0.2)
        records = []
        topics = [(name, t) for name, t in self._topics().items() if (name, 0) not in paused]
        self._cluster.random.shuffle(topics)
        for name, topic in topics:
            if self._cluster.strikes("slow topic", 0.5):
                self._held_back_until[name] = now() + self._cluster.random.uniform(0, 20)
            if now() < self._held_back_until[name]:
                continue
            self._heard[name, 0] = position = topic.end
            for record in topic.read(self._positions[name, 0], limit + 1):
                if len(records) == limit or max_bytes <= 0:
                    position = record.offset
                    break
                records.append(record)
                max_bytes -= len(record.value or b"")
                self._cluster.records_read[name] += 1
            self._positions[name, 0] = position
        if not records and not self.reached({(n, 0): t.end for n, t in topics}):
            await asyncio.sleep(max(timeout, 0.1))
        return records

    def positions(self):
        return dict(self._positions)

    def topic_ids(self):
        return {name: self._ids[name] for name, _ in self._positions}

    def reached(self, ends):
        present = self._topics()  # An end that was taken in a deleted topic may never come.
        return super().reached({key: min(end, present[key[0]].end) for key, end in ends.items()})

    def lag(self):
        return {key: max(0, end - self._positions[key]) for key, end in self._heard.items()}

    async def ends(self):
        await self._process.call(0.2)
        ends = {(name, 0): topic.end for name, topic in self._topics().items()}
        self._heard |= ends
        return ends

    def take_losses(self):
        losses, self._losses = self._losses, []
        return losses
