"""A mirror has what was committed before it was asked, and never shows half a pool."""

import asyncio
import gc
from contextlib import asynccontextmanager

import pytest

from berth.engine import Engine
from berth.log import KAFKA_SCHEME, Bus
from berth.model import topics
from berth.runtime.context import Context
from berth.runtime.retry import ride_out_outages
from berth.store.documents import STORED_VERSION
from berth.store.mirror import Mirror
from berth.store.snapshot import Capture
from berth.store.state import Head, StateWriter
from berth.wire.codec import encode
from berth.wire.events import decode_event
from tests.engine.harness import queue, submission
from tests.support.kafka import Broker
from tests.support.processes import eventually


class Leader:
    def __init__(self, writer):
        self.writer, self.engine = writer, Engine(())
        self.state = StateWriter(Head(STORED_VERSION))
        self.decide({"type": "config.applied", "config": {"queues": {"a": queue(cpu=1)}}})

    def decide(self, *events):
        self.engine.advance([decode_event(encode(event)) for event in events], 0)

    async def commit(self, *events):
        self.decide(*events)
        messages = self.state.add_changes(self.engine.changes()) + self.state.close_commit()
        await self.writer.commit({topics.STATE: messages})


@asynccontextmanager
async def mirrored(bus):
    async with bus.open() as log:
        await log.ensure_topics()
        mirror, thresholds = Mirror(log), gc.get_threshold()
        following = asyncio.create_task(ride_out_outages(Context("test", bus.pool), mirror.follow))
        try:
            yield log, mirror
        finally:
            following.cancel()
            await asyncio.wait([following])
            gc.set_threshold(*thresholds)


async def test_it_has_every_commit_from_the_first_on(bus):
    async with mirrored(bus) as (log, mirror), log.lead("scheduler") as writer:
        assert (await mirror.fresh()).config is None
        leader = Leader(writer)
        for number in range(20):
            earlier = asyncio.create_task(mirror.fresh())
            await leader.commit(submission(f"w{number}", cpu=1))
            engines = await asyncio.gather(mirror.fresh(), mirror.fresh())
            assert [engine.seq for engine in engines] == [leader.engine.seq] * 2
            await earlier


async def test_it_keeps_its_engine_until_a_new_one_is_whole(embedded_bus):
    async with mirrored(embedded_bus) as (log, mirror), log.lead("scheduler") as writer:
        leader = Leader(writer)
        await leader.commit(submission("first", cpu=1))
        old = await mirror.fresh()
        # As after a loss of the topic, only a snapshot has the state.
        leader.decide(*[submission(f"w{number}", cpu=1) for number in range(3000)])
        state = StateWriter(Head(STORED_VERSION, generation=1))
        end = (await log.spans(topics.STATE))[topics.STATE, 0].end
        state.begin_snapshot(Capture(leader.engine.snapshot()).documents(), end)
        await writer.commit({topics.STATE: state.continue_snapshot(1 << 30) + state.close_commit()})
        async with asyncio.timeout(60):
            while mirror.engine is old:
                assert len(list(old.view.workloads())) == 1
                await asyncio.sleep(0.001)
        assert len(list(mirror.engine.view.workloads())) == 3001


@pytest.mark.slow
async def test_in_an_outage_it_warns_and_keeps_nobody_waiting(tmp_path):
    with Broker(tmp_path) as broker:
        async with mirrored(Bus(KAFKA_SCHEME + broker.address)) as (log, mirror):
            async with log.lead("scheduler") as writer:
                await Leader(writer).commit()
            assert (await mirror.fresh()).revision == 1
            broker.kill()
            await eventually(lambda: "the bus" in mirror.warnings()[0], 20)
            asking = asyncio.create_task(mirror.fresh())
            await asyncio.sleep(0)
            assert asking.result().revision == 1
            await asyncio.to_thread(broker.start)
            await eventually(lambda: "the bus" not in mirror.warnings()[0])
