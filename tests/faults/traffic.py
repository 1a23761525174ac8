"""The producers, nodes and downstream system of a chaos run. They ride out every outage."""

import asyncio
import json
import math
import time
from contextlib import suppress

from berth.log.base import LogUnavailable
from tests.faults.fleet import NODES, Downstream, config, heartbeat, submission

QUEUES = [f"queue-{number}" for number in range(10)]
GPUS_A_QUEUE = 16
# Shorter than a broker's restart or a long suspension, so a scheduler that counted its own
# downtime would lose a node.
NODE_TIMEOUT = 10
_TICK_SECONDS = 0.1


class Traffic:
    def __init__(self, bus, random, workloads):
        self.bus = bus
        self.random = random
        self.workloads = workloads
        # What is left to submit is spread over this long, so the load never runs out too early.
        self.seconds_left = math.inf
        self.acknowledged = set()
        self.downstream = Downstream()
        self.decisions = 0
        self._last_decision = time.monotonic()
        self._longest_gap = 0

    def take_stall(self):
        """The longest time between two decisions since the last call."""
        stall, self._longest_gap = self._longest_gap, 0
        return stall

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for part in self.produce, self.beat, self.act_downstream:
                group.create_task(self.with_own_connection(part))

    async def with_own_connection(self, part):
        async with self.bus.open() as log:
            await part(log)

    @staticmethod
    async def send(log, topic, events):
        """Until it is acknowledged, so an event may well be written twice."""
        messages = [(None, json.dumps(event).encode()) for event in events]
        while True:
            with suppress(LogUnavailable):
                return await log.publish({topic: messages})
            await asyncio.sleep(_TICK_SECONDS)

    async def produce(self, log):
        event = config(QUEUES, "Pack", NODE_TIMEOUT, gpus=GPUS_A_QUEUE, grace=120)
        await self.send(log, "config", [event])
        owed, last = 0, time.monotonic()
        while (sent := len(self.acknowledged)) < self.workloads:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            per_second = (self.workloads - sent) / self.seconds_left if self.seconds_left else 5000
            count, owed = divmod(owed + max(10, per_second) * min(now - last, 2), 1)
            last = now
            names = [f"w{n}" for n in range(sent, min(sent + int(count), self.workloads))]
            events = [submission(name, self.random.choice(QUEUES), self.random) for name in names]
            await self.send(log, "workloads", events)
            self.acknowledged.update(names)

    async def beat(self, log):
        gpus = GPUS_A_QUEUE * len(QUEUES) // len(NODES)
        while True:
            with suppress(LogUnavailable, TimeoutError):
                async with asyncio.timeout(3):  # A stuck client must not silence a live node.
                    await self.send(log, "nodes", [heartbeat(node, gpus) for node in NODES])
            await asyncio.sleep(0.5)

    def react(self, record):
        decision = json.loads(record.value)
        assert decision["seq"] == self.decisions + 1, (
            f"seq {decision['seq']} follows seq {self.decisions}"
        )
        self.decisions += 1
        now = time.monotonic()
        self._longest_gap = max(self._longest_gap, now - self._last_decision)
        self._last_decision = now
        return self.downstream.react(decision)

    async def act_downstream(self, log):
        """Work runs for one tick, which is long enough for some of it to be preempted."""
        positions, reports = {}, []
        while True:
            with suppress(LogUnavailable):
                async with log.follow(["decisions"], positions) as reader:
                    while True:
                        await self.send(log, "reports", reports)
                        reports = []
                        records = await reader.poll(10_000, _TICK_SECONDS)
                        positions = reader.positions()
                        reports = list(filter(None, map(self.react, records)))
                        await asyncio.sleep(_TICK_SECONDS)
            await asyncio.sleep(_TICK_SECONDS)
