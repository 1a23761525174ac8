"""A source played against a live pool in real time, as its producer and its downstream system."""

import asyncio
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import NamedTuple

import orjson
from msgspec import Raw

from berth.client.decisions.reading import decisions_span, follow_records, read_decision
from berth.client.outages import persist
from berth.engine import Engine
from berth.importers.traces.source import Source
from berth.log.base import Log, Message, Positions
from berth.model import events, topics
from berth.model.config import Config
from berth.model.decisions import AnyDecision, ConfigAccepted, ConfigRejected
from berth.model.errors import BerthError
from berth.model.limits import LATEST_TIME
from berth.model.status import WaitReason, WorkloadStatus
from berth.model.text import counted
from berth.runtime.clock import wall_clock
from berth.sim.downstream import Downstream
from berth.sim.script import Arrival, Behaviour, Requests, start_of
from berth.store.follower import read_state
from berth.summary.report import Report
from berth.wire.codec import encode

# By this a later run knows what an earlier one left behind. It is the `user` of a submission, or in
# the payload of one that has a user of its own.
USER = "berth-load"
_SENDER = {"sentBy": USER}

_BATCH = 5000
_SCHEDULER_PATIENCE_SECONDS = 60
_CLEAN_UP_SECONDS = 15
_QUIET_SECONDS = 2.0
# For any other reason, work waits for good once nothing runs and nothing more arrives.
_PASSING = (
    WaitReason.BACKOFF,
    WaitReason.RATE_LIMITED,
    WaitReason.QUEUE_RATE_LIMITED,
    WaitReason.AWAITING_VICTIMS,
    WaitReason.NOT_BEFORE_TIME,
)


class End(Enum):
    FINISHED = auto()
    STUCK = auto()
    TIMED_OUT = auto()
    INTERRUPTED = auto()


class Result(NamedTuple):
    end: End
    seconds: float
    submitted: int
    # What can never start. And how many workloads were cancelled, and are still in the pool.
    stuck: list[WorkloadStatus]
    cancelled: int
    left_behind: int


def _fields(payload: Raw) -> dict[str, object]:
    fields = orjson.loads(bytes(payload))
    return fields if isinstance(fields, dict) else {}


def _is_of_a_load(engine: Engine, workload: WorkloadStatus) -> bool:
    if workload.user == USER:
        return True
    submission = engine.view.submission(workload.id)
    return submission is not None and _fields(submission.payload).items() >= _SENDER.items()


def _awaits_renewal(engine: Engine, workload: WorkloadStatus) -> bool:
    if workload.reason is not WaitReason.OVER_BUDGET:
        return False
    explanation = engine.view.explain(workload.id, wall_clock())
    return explanation is not None and bool(explanation.budget_renews)


class Load:
    """One run. `report` gets the pool's decisions from the run's config up to its end."""

    def __init__(
        self,
        log: Log,
        source: Source,
        config: Config,
        report: Report,
        *,
        speed: float | None = None,
        on_progress: Callable[[int], None] = lambda _: None,
        on_note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._log, self._source, self._config = log, source, config
        self._report: Report | None = None
        self._final_report = report
        self._speed, self._on_progress, self._note = speed, on_progress, on_note
        self._downstream = Downstream()
        self._request_id = uuid.uuid4().hex
        self._answer: ConfigAccepted | ConfigRejected | None = None
        self._wake = asyncio.Event()
        self._interrupted = self._has_named_budget = False
        self._origin = asyncio.get_running_loop().time()
        self._seq = self._submitted = 0
        self._cordoned: set[str] = set()
        self._stuck: list[WorkloadStatus] = []

    def interrupt(self) -> None:
        """End the run early, and withdraw its work."""
        self._interrupted = True
        self._wake.set()

    async def run(self, timeout: float | None = None) -> Result:
        offset = (await decisions_span(self._log)).end
        follower = asyncio.create_task(self._follow(offset))
        follower.add_done_callback(lambda _: self.interrupt())
        try:
            suffix = await self._prepare(min(timeout or math.inf, _SCHEDULER_PATIENCE_SECONDS))
            began = self._now()
            try:
                async with asyncio.timeout(timeout):
                    end = await self._play(self._arrivals(began, suffix))
            except TimeoutError:
                end = End.TIMED_OUT
            seconds = (self._now() - began) / 1000
            self._report, cancelled = None, len(self._downstream)
            if follower.done():
                follower.result()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLEAN_UP_SECONDS):
                    await self._withdraw(self._config)
                    await self._publish(events.NodeCordoned(n, False) for n in self._cordoned)
                    await self._publish(events.NodeRemoved(n.node) for n in self._source.nodes)
        finally:
            follower.cancel()
            await asyncio.wait([follower])
        return Result(end, seconds, self._submitted, self._stuck, cancelled, len(self._downstream))

    def _now(self) -> int:
        return int((asyncio.get_running_loop().time() - self._origin) * 1000)

    async def _prepare(self, patience: float) -> str:
        """Put the config and the nodes in force, and choose what makes the run's ids new."""
        waiting = asyncio.get_running_loop().call_later(
            3, self._note, f"Waiting for the scheduler of the pool {self._log.pool}."
        )
        try:
            async with asyncio.timeout(patience):
                engine = await self._idle_pool()
                await self._apply_config(engine)
        except TimeoutError:
            raise BerthError(
                f"no scheduler answered in the pool {self._log.pool} within {patience:g} s: "
                "start `berth scheduler` or `berth up` on the same --bus and --pool"
            ) from None
        finally:
            waiting.cancel()
        await self._publish(self._source.nodes)
        pool = engine.view.pool()
        return f"@{pool.seq}" if pool.objects["remembered_ids"] or pool.objects["workloads"] else ""

    async def _ends_of_requests(self) -> Positions:
        async with self._log.follow(
            [topics.WORKLOADS, topics.TENANT_PREFIX, topics.CONFIG]
        ) as reader:
            return await reader.ends()

    async def _read_pool(self, ends: Positions) -> tuple[Engine, bool]:
        """Its state, and whether a scheduler has read up to `ends`."""
        saved = await read_state(self._log)
        positions = saved.head.positions()
        is_read = all(positions.get(key, 0) >= end for key, end in ends.items())
        return saved.engine, saved.has_state and is_read

    async def _idle_pool(self) -> Engine:
        """The pool's state, once it holds no work. Unread submissions count as work too."""
        ends = await self._ends_of_requests()
        while True:
            engine, is_current = await self._read_pool(ends)
            workloads = list(engine.view.workloads())
            if others := [
                workload for workload in workloads if not _is_of_a_load(engine, workload)
            ]:
                raise BerthError(
                    f"the pool {self._log.pool} holds {len(others):,} of someone else's workloads, "
                    f"such as {others[0].id}. A load replaces the config and reports on work, so "
                    "it needs a pool of its own: use another --pool."
                )
            # A pool with no state has no scheduler yet, and must not be left a config for one.
            if is_current:
                break
            self._check_interrupted()
            await asyncio.sleep(0.1)
        if workloads:
            self._note(
                f"Cancelling {counted(len(workloads), 'workload')} that an earlier load left."
            )
            for workload in workloads:
                attempt = 0 if workload.state == "waiting" else workload.attempt
                self._downstream.take_over(workload.id, Behaviour(), attempt, 0)
            held = [workload for workload in workloads if workload.state != "waiting"]
            await self._withdraw(
                engine.config or Config(), (events.Stopped(w.id, w.attempt) for w in held)
            )
            self._downstream = Downstream()
        return engine

    async def _apply_config(self, engine: Engine) -> None:
        if engine.config not in (None, self._config):
            self._note(f"Replacing revision {engine.revision} of the pool's config.")
        applied = events.ConfigApplied(self._config, engine.revision, request_id=self._request_id)
        await self._publish([applied])
        while self._answer is None:
            self._check_interrupted()
            await self._sleep(None)
        if isinstance(self._answer, ConfigRejected):
            raise BerthError(f"the scheduler refused the config: {self._answer.message}")

    def _check_interrupted(self) -> None:
        if self._interrupted:
            raise BerthError("interrupted before anything was submitted")

    def _arrivals(self, began: int, suffix: str) -> Iterator[Arrival]:
        start, speed = start_of(self._source), self._speed or 1
        began_on_clock = wall_clock() - (self._now() - began)

        def on_clock(time: int | None) -> int | None:
            if time is None:
                return None
            return min(began_on_clock + max(0, round((time - start) / speed)), LATEST_TIME - 1)

        for arrival in Requests(self._source, self._config, suffix).arrivals(speed):
            event = arrival.event
            event.time = None
            if isinstance(event, events.Submitted):
                if event.user is None:
                    event.user = USER
                else:
                    event.payload = Raw(encode(_fields(event.payload) | _SENDER))
                event.not_before_time = on_clock(event.not_before_time)
                if self._speed is not None:
                    event.max_runtime_seconds = None  # Latency does not shrink with them.
            elif isinstance(event, events.NodeCordoned):
                event.start_time, end = on_clock(event.start_time), on_clock(event.end_time)
                event.end_time = end and max(end, (event.start_time or 0) + 1)
            yield arrival._replace(time=began + round((arrival.time - start) / speed))

    async def _play(self, arrivals: Iterator[Arrival]) -> End:
        downstream = self._downstream
        arrival = next(arrivals, None)
        while not self._interrupted:
            now = self._now()
            due: list[events.Input] = [*downstream.take_due(now)]
            while arrival and arrival.time <= now and len(due) < _BATCH:
                if isinstance(arrival.event, events.Submitted) and arrival.behaviour:
                    downstream.expect(arrival.event.id, arrival.behaviour)
                    self._submitted += 1
                elif isinstance(arrival.event, events.NodeCordoned):
                    self._cordoned.add(arrival.event.node)
                due.append(arrival.event)
                arrival = next(arrivals, None)
            if due:
                await self._publish(due)
            elif arrival is None and not downstream:
                return End.FINISHED
            elif times := [
                t for t in (arrival and arrival.time, downstream.next_time()) if t is not None
            ]:
                await self._sleep((min(times) - now) / 1000)
            elif not await self._sleep(_QUIET_SECONDS) and await self._is_stuck():
                return End.STUCK
        return End.INTERRUPTED

    async def _is_stuck(self) -> bool:
        if self._downstream.holding:
            return False
        ends = await persist(self._ends_of_requests)
        engine, is_current = await persist(partial(self._read_pool, ends))
        will_reopen = any(n.end_time for n in engine.view.nodes() if n.node in self._cordoned)
        if not is_current or will_reopen:
            return False
        waiting = [each for each in engine.view.workloads() if each.id in self._downstream]
        unsettled = any(each.reason is None or each.reason in _PASSING for each in waiting)
        if unsettled or engine.seq != self._seq or self._downstream.holding or not waiting:
            return False
        if any(_awaits_renewal(engine, each) for each in waiting):
            if not self._has_named_budget:
                self._has_named_budget = True
                self._note("Waiting for a budget to renew, which --speed does not hasten.")
            return False
        self._stuck = waiting
        return True

    async def _withdraw(self, config: Config, reports: Iterable[events.Report] = ()) -> None:
        tenants = {queue.tenant for queue in config.queues.values()}
        tenants.update(job.submission.tenant for job in self._source.jobs)
        await self._publish(
            events.Cancelled(id_, tenant if (tenant := id_.partition("/")[0]) in tenants else None)
            for id_ in self._downstream.unfinished()
        )
        await self._publish(reports)
        while self._downstream:
            if due := self._downstream.take_due(self._now()):
                await self._publish(due)
            else:
                await self._sleep(0.1)

    async def _sleep(self, seconds: float | None) -> bool:
        """Wait for `seconds`, or until there are decisions. Return whether there were any."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()
        woken = self._wake.is_set()
        self._wake.clear()
        return woken

    async def _publish(self, inputs: Iterable[events.Input]) -> None:
        """A repeat after an outage is harmless: every event here is idempotent."""
        remaining = iter(inputs)
        while some := list(islice(remaining, _BATCH)):
            batch: dict[str, list[Message]] = defaultdict(list)
            for event in some:
                batch[topics.topic_of(event)].append((topics.key_of(event), encode(event)))
            await persist(partial(self._log.publish, batch))

    async def _follow(self, offset: int) -> None:
        async with aclosing(follow_records(self._log, offset)) as batches:
            async for records in batches:
                decisions = [decision for decision in map(read_decision, records) if decision]
                self._observe(decisions)
                self._wake.set()

    def _observe(self, decisions: list[AnyDecision]) -> None:
        first = 0
        for index, decision in enumerate(decisions):
            self._seq = decision.seq
            if isinstance(decision, ConfigAccepted | ConfigRejected) and (
                decision.request_id == self._request_id and self._answer is None
            ):
                self._answer, self._report, first = decision, self._final_report, index
        self._downstream.react(decisions, self._now())
        if self._report:
            self._report.add(decisions[first:])
            self._on_progress(self._downstream.finished)
