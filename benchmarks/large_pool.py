"""A pool with a long history and a long backlog, made without a scheduler, which would take longer.

The real engine decides in this process, and its decisions and state are stored as a leader's are.
"""

import asyncio
import gc
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import orjson

from benchmarks.audit import require
from benchmarks.traffic import QUEUES, Document, queue
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Writer
from berth.model import topics
from berth.model.decisions import Admitted, Decision
from berth.model.events import Completed, Event, Started, Submitted
from berth.model.quantity import Resources
from berth.runtime.clock import wall_clock
from berth.scheduler.service import ROLE
from berth.scheduler.transaction import Transaction
from berth.store.documents import STORED_VERSION
from berth.store.snapshot import Capture
from berth.store.state import Head, StateWriter
from berth.wire.codec import encode
from berth.wire.events import decode_event

USERS, NODES = 200, 500
# The queue in which no two workloads are alike.
BIG_QUEUE = "big"
# One in so many of the finished has failed.
FAILS_EVERY = 50

_QUOTA, _BIG_QUOTA = 2, 64
_BATCH = 2000
_COMMIT_BYTES = 4 << 20
# The history is recent, so that the scheduler remembers as many ids as it ever does.
_HISTORY_MILLIS, _BACKLOG_MILLIS = 2_400_000, 600_000


class Backlog(NamedTuple):
    unlike: int
    alike: int
    tasks: int
    chained: int

    @classmethod
    def of(cls, waiting: int) -> "Backlog":
        return cls(waiting // 2, waiting // 4, waiting * 3 // 20, waiting // 10)


def make_large_pool(bus: Bus, finished: int, backlog: Backlog) -> None:
    gc.disable()
    try:
        asyncio.run(_make(bus, finished, backlog))
    finally:
        gc.enable()


async def _make(bus: Bus, finished: int, backlog: Backlog) -> None:
    async with bus.open() as log:
        await log.ensure_topics()
        async with log.lead(ROLE) as writer:
            leader, began = _Leader(writer), wall_clock() - _HISTORY_MILLIS - _BACKLOG_MILLIS
            await leader.send([_config("None"), *_nodes()], began)
            batches = range(0, finished, _BATCH)
            for first in batches:
                now = began + _HISTORY_MILLIS * first // finished
                if first == batches[len(batches) * 9 // 10]:  # Placing takes most of the time.
                    await leader.send([_config("Pack")], now)
                await leader.run_through(range(first, min(finished, first + _BATCH)), now)
            now = began + _HISTORY_MILLIS
            running = await leader.send(_fillers(), now)
            await leader.decide([Started(each.id, each.attempt) for each in running], now)
            require(not await leader.send(_waiting(backlog), now), "the backlog does not all wait")
            await leader.store_state()


class _Leader:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._engine = writer, Engine(())
        self._requests = Resources.parse({"cpu": 1})

    async def decide(self, events: list[Event], now: int, *, lasts: bool = True) -> list[Admitted]:
        """Work that does not last would only be deleted from the admissions topic again."""
        decisions: list[Decision] = self._engine.advance(events, now)
        self._engine.changes()
        self._engine.take_tally()
        if decisions:
            (transaction := Transaction()).add_decisions(decisions, list(map(encode, decisions)))
            await self._writer.commit(transaction.batch(() if lasts else [topics.ADMISSIONS]))
        return [each for each in decisions if type(each) is Admitted]

    async def send(self, documents: Iterable[Document], now: int) -> list[Admitted]:
        events, admitted = map(decode_event, map(orjson.dumps, documents)), []
        while batch := list(islice(events, _BATCH)):
            admitted += await self.decide(batch, now)
        return admitted

    async def run_through(self, numbers: range, now: int) -> None:
        submissions: list[Event] = [
            Submitted(
                id=f"done-{n}",
                queue=f"q{n % QUEUES}",
                user=f"user{n % USERS}",
                name=f"experiment-{n // 100}",
                requests=self._requests,
            )
            for n in numbers
        ]
        admitted = await self.decide(submissions, now, lasts=False)
        require(len(admitted) == len(numbers), "some of the history was not admitted")
        await self.decide(list(map(_completion, admitted)), now + 1, lasts=False)

    async def store_state(self) -> None:
        state = StateWriter(Head(STORED_VERSION))
        state.begin_snapshot(Capture(self._engine.snapshot()).documents(), 0)
        while state.busy:
            await self._writer.commit({topics.STATE: state.continue_snapshot(_COMMIT_BYTES)})
        await self._writer.commit({topics.STATE: state.close_commit()})


def _completion(admitted: Admitted) -> Event:
    if int(admitted.id.removeprefix("done-")) % FAILS_EVERY:
        return Completed(admitted.id, admitted.attempt)
    return Completed(admitted.id, admitted.attempt, outcome="Failed", exit_code=1)


def _config(placement: str) -> Document:
    queues = {f"q{n}": queue(f"c{n // 10}", {"cpu": _QUOTA}) for n in range(QUEUES)}
    queues[BIG_QUEUE] = queue(None, {"cpu": _BIG_QUOTA, "memory": "1Ti"})
    config = {"admins": ["operator"], "queues": queues, "settings": {"placement": placement}}
    return {"type": "config.applied", "config": config}


def _nodes() -> Iterator[Document]:
    for n in range(NODES):
        capacity = {"cpu": 8, "memory": "64Gi"}
        yield {"type": "node.stats", "node": f"node-{n}", "capacity": capacity, "static": True}


def _submission(id: str, queue: str, number: int, **more: object) -> Document:
    fields = {"id": id, "queue": queue, "user": f"user{number % USERS}", "requests": {"cpu": 1}}
    payload = {"command": ["python", "train.py", "--seed", str(number)]}
    return {"type": "workload.submitted", **fields, "payload": payload} | more


def _fillers() -> Iterator[Document]:
    """They take all the quota."""
    for n in range(QUEUES * _QUOTA):
        yield _submission(f"runs-{n}", f"q{n % QUEUES}", n)
    for n in range(_BIG_QUOTA):
        yield _submission(f"runs-big-{n}", BIG_QUEUE, n)


def _waiting(backlog: Backlog) -> Iterator[Document]:
    for n in range(backlog.unlike):
        requests = {"cpu": 1, "memory": (1 << 30) + n}
        yield _submission(f"unlike-{n}", BIG_QUEUE, n, requests=requests, priority=n % 7)
    for n in range(backlog.alike):
        yield _submission(f"alike-{n}", f"q{n % QUEUES}", n, priority=n % 3)
    yield _submission("sweep", "q0", 0, array={"indexes": f"1-{backlog.tasks}"})
    for n in range(backlog.chained):
        after = [{"id": f"chain-{n - 1}" if n else "sweep"}]
        yield _submission(f"chain-{n}", "q1", n, after=after)
