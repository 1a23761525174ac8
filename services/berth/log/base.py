"""Ordered topics of bytes, with transactions and fencing.

A log is bound to one pool, so topics go by their short names: `decisions`, not `berth.decisions`.
"""

from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    Container,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Self

from msgspec import Struct

from berth.model.errors import BerthError

# (topic, partition number)
Partition = tuple[str, int]
# The next offset to read. Offsets rise, but may have gaps.
Positions = dict[Partition, int]
# (key, value). On a compacted topic a value of None deletes the key.
Message = tuple[bytes | None, bytes | None]
# Messages by topic. Those with the same key, or on a topic of one partition, keep their order.
Batch = Mapping[str, "Sequence[Message] | WithHeaders"]
Headers = list[tuple[str, bytes]]

POLL_BYTES = 16 << 20


class LogError(BerthError):
    """Trying again will not help: wrong credentials, missing rights, a full disk, a new format."""


class LogUnavailable(BerthError):
    """The log cannot be reached for now. A write that raised this may or may not have happened."""


class Fenced(LogUnavailable):
    """This writer no longer leads, and can commit nothing more."""


class WithHeaders:
    """Messages for a batch, each with headers for Kafka's consumers. Berth's readers get none.

    They are kept as columns, which Kafka's batches take with no step in Python for each message.
    """

    def __init__(
        self,
        keys: Iterable[bytes | None] = (),
        values: Iterable[bytes | None] = (),
        headers: Iterable[Headers] = (),
    ) -> None:
        self.keys, self.values, self.headers = list(keys), list(values), list(headers)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Message]:
        return zip(self.keys, self.values, strict=True)

    def insert(self, place: int, key: bytes | None, value: bytes | None, headers: Headers) -> None:
        self.keys.insert(place, key)
        self.values.insert(place, value)
        self.headers.insert(place, headers)

    def add(self, key: bytes | None, value: bytes | None, headers: Headers) -> None:
        self.insert(len(self), key, value, headers)

    def at(self, places: Sequence[int]) -> "WithHeaders":
        columns = self.keys, self.values, self.headers
        return WithHeaders(*[map(column.__getitem__, places) for column in columns])  # type: ignore[arg-type]


class Record(Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class Span(NamedTuple):
    """The offsets from `start` up to, but without, `end`."""

    start: int
    end: int


def ends_of(spans: Mapping[Partition, Span]) -> Positions:
    return {partition: span.end for partition, span in spans.items()}


class Reader(ABC):
    """Follows committed records. Partitions that appear later are read from their beginning."""

    @abstractmethod
    async def poll(
        self,
        limit: int,
        timeout: float,
        *,
        max_bytes: int = POLL_BYTES,
        paused: Container[Partition] = (),
    ) -> list[Record]:
        """Up to `limit` records, as soon as there are any, or none after `timeout` seconds.

        It stops adding records once they hold `max_bytes`, and leaves `paused` partitions alone.
        No partition starves another. Cancelling a poll loses nothing.
        """

    @abstractmethod
    def positions(self) -> Positions:
        """Just past all that `poll` has returned, and past the gaps after it."""

    @abstractmethod
    def lag(self) -> dict[Partition, int]:
        """Committed offsets not yet read, as last heard. It asks the log nothing."""

    @abstractmethod
    async def ends(self) -> Positions:
        """The committed end of every partition that is being followed, as of now."""

    @abstractmethod
    def take_losses(self) -> list[tuple[Partition, Span]]:
        """Offsets that expired before they were read, since the last call. Reading went on.

        A topic that is deleted and made again is a loss too, and is read from its beginning.
        """

    def topic_ids(self) -> dict[str, str]:
        """The `Log.topic_ids` of the topics in which `positions` lie."""
        return {}

    def reached(self, ends: Positions) -> bool:
        positions = self.positions()
        return all(positions.get(partition, 0) >= end for partition, end in ends.items())


class Writer(ABC):
    """The one writer of a role. After any error it writes no more: leave it, and `lead` again."""

    @abstractmethod
    async def commit(self, batch: Batch) -> None:
        """Write all of the batch or none of it, durably. Call it for one batch at a time.

        Once a topic of the role has been deleted, it raises `Fenced`, and writes none of that name.
        """

    def keep_to(self, topic: str, partitions: int) -> None:
        """Spread keys over only so many of the topic's partitions, however many it gets."""
        return


class Log(ABC):
    """A pool's topics. Every call has a deadline, past which it raises `LogUnavailable`."""

    pool: str

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def ensure_topics(self, extra: Sequence[str] = ()) -> list[str]:
        """Create the pool's missing topics and the `extra` ones, such as tenants' topics.

        It does without the `topics.OPTIONAL` that are not among them and cannot be created.
        Returns warnings about existing topics whose settings would lose data.
        Raises `LogUnavailable` if the log answers, but has too few replicas up to take a write.
        """

    async def unwritable(self, topics: Sequence[str]) -> dict[str, str]:
        """Create those that are missing, if we may. Returns those that we cannot write, and why."""
        return {}

    async def check_election(self, role: str) -> None:
        """Raise `LogUnavailable` if the log answers, but could elect nobody."""
        return

    async def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        """Ids that tell each topic from an earlier one of its name. Keep them with any positions.

        A missing topic has none. Nor has any in a log whose topics cannot be deleted one by one.
        """
        return {}

    @abstractmethod
    async def publish(self, batch: Batch) -> None:
        """Append, whoever leads, and return once it is durable. Missing topics are created."""

    async def publish_repeatable(self, batch: Batch) -> None:
        """As `publish`, for what its sender repeats until it is answered.

        A power cut may lose it, and then also all that was written after it.
        """
        await self.publish(batch)

    @abstractmethod
    async def spans(self, topic: str) -> dict[Partition, Span]:
        """The committed offsets of each partition. A missing topic has none."""

    @abstractmethod
    def follow(
        self,
        topics: Sequence[str],
        start: Positions | None = None,
        *,
        topic_ids: Mapping[str, str] | None = None,
    ) -> AbstractAsyncContextManager[Reader]:
        """Read `topics` from `start`, or where it is silent from the beginning.

        A name that ends in a dot stands for every topic with that prefix, now or later.
        If `start` is given at all, what has expired from a partition that it leaves out is a loss.
        A position past a partition's end, as after a restore, is a loss too: reading starts over.
        So is one in a topic whose id is no longer the one in `topic_ids`.
        """

    @abstractmethod
    def lead(self, role: str) -> AbstractAsyncContextManager[Writer]:
        """Wait to be elected the leader of `role`, then fence the last one.

        On entry, all that the earlier writer will ever commit can be read.
        """

    async def read(
        self, topic: str, start: Positions | None = None, *, max_bytes: int = POLL_BYTES
    ) -> AsyncGenerator[list[Record]]:
        """All that `topic` holds now, in batches."""
        async with self.follow([topic], start) as reader:
            ends = await reader.ends()
            while not reader.reached(ends):
                if records := await reader.poll(10_000, 0.05, max_bytes=max_bytes):
                    yield records
