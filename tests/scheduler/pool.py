"""A pool as its producers and readers see it, with a scheduler in this process if one is wanted."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from berth.runtime.clock import wall_clock
from berth.runtime.context import Context
from berth.runtime.metrics import scrape
from berth.scheduler.service import SchedulerSettings, serve
from tests.support.pools import samples
from tests.support.processes import eventually

TOPIC_BY_TYPE = {
    "config.applied": "config",
    "node.stats": "nodes",
    "workload.submitted": "workloads",
    "workload.cancelled": "workloads",
    "workload.held": "workloads",
    "workload.released": "workloads",
}


def queue(cpus, **more):
    return {"quotas": [{"flavor": "default", "nominal": {"cpu": cpus}}], **more}


def config(settings=None, **queues):
    document = {"queues": queues or {"main": queue(4)}, "settings": settings or {}}
    return {"type": "config.applied", "config": document}


def submitted(name, cpus=1, queue="main", **more):
    event = {"type": "workload.submitted", "id": name, "queue": queue, "requests": {"cpu": cpus}}
    return event | more


def report(kind, name, attempt=1, **more):
    return {"type": f"workload.{kind}", "id": name, "attempt": attempt, **more}


def heartbeat(node, cpus=4):
    return {"type": "node.stats", "node": node, "capacity": {"cpu": cpus}}


def story(decisions):
    return [f"{d['type'].partition('.')[2]} {d.get('id', 'config')}" for d in decisions]


def total(scraped, name, **labels):
    found = [s.value for s in scraped if s.name == name and labels.items() <= s.labels.items()]
    assert found, f"no series of {name} with {labels}"
    return sum(found)


class Pool:
    def __init__(self, bus, log):
        self.bus, self.log = bus, log
        self.context = self.task = None

    @classmethod
    @asynccontextmanager
    async def on(cls, bus):
        async with bus.open() as log:
            pool = cls(bus, log)
            try:
                yield pool
            finally:
                await pool.stop()

    def start(self, clock=wall_clock, **settings):
        self.context = Context("scheduler", self.bus.pool, clock)
        self.task = asyncio.create_task(
            serve(self.bus, SchedulerSettings(**settings), self.context)
        )
        return self.task

    async def stop(self):
        if self.task and self.task.cancel():
            with suppress(asyncio.CancelledError):
                await self.task

    async def send(self, *events, topic=None):
        """In order, each after the one before it is acknowledged, unless they share a topic."""
        batches = []
        for event in events:
            name = topic or TOPIC_BY_TYPE.get(event["type"], "reports")
            if not batches or name not in batches[-1]:
                batches.append({name: []})
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            batches[-1][name].append((None, value))
        for batch in batches:
            await self.log.publish(batch)

    async def records(self, topic):
        if self.task and self.task.done() and not self.task.cancelled():
            self.task.result()
        return [record async for batch in self.log.read(topic) for record in batch]

    async def read(self, topic="decisions"):
        return [json.loads(record.value) for record in await self.records(topic)]

    async def latest(self, topic):
        values = {record.key.decode(): record.value for record in await self.records(topic)}
        return {key: json.loads(value) for key, value in values.items() if value}

    async def wait_for(self, line):
        """Wait for a decision, such as "admitted train", and return the last such."""

        async def found():
            return [d for d in await self.read() if story([d]) == [line]]

        return (await eventually(found))[-1]

    async def wait_until(self, read, holds):
        """Wait until what the coroutine function `read` returns is as it should be."""

        async def found():
            value = await read()
            return holds(value) and [value]

        return (await eventually(found))[0]

    async def metrics(self):
        return samples((await scrape([self.context])).decode())
