"""The real scheduler over a log in memory, for tests that tell one story in virtual time."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager, suppress
from random import Random

from berth.scheduler.service import SchedulerSettings, serve
from berth.store.replay import verify_history
from tests.faults.memory_log import POOL, Cluster, Process, now
from tests.faults.virtual_time import Host, run_in_virtual_time
from tests.scheduler.pool import report, story, submitted
from tests.support.auditor import audit


def in_virtual_time(test):
    @functools.wraps(test)
    def wrapper(**arguments):
        run_in_virtual_time(test(**arguments))

    return wrapper


class Run:
    def __init__(self):
        self.cluster = Cluster(Random(0))
        self.log = Process(self.cluster).open()

    @asynccontextmanager
    async def scheduler(self, host=None, process=None, **settings):
        process = process or Process(self.cluster)
        process.context = (host or Host()).context("scheduler", POOL)
        process.task = asyncio.create_task(
            serve(process, SchedulerSettings(**settings), process.context)
        )
        try:
            yield process
        finally:
            process.task.cancel()
            with suppress(asyncio.CancelledError):
                await process.task

    async def send(self, topic, *events, wait=0.2):
        self.cluster.append({topic: [(None, json.dumps(event).encode()) for event in events]})
        await asyncio.sleep(wait)

    async def churn(self, numbers):
        for number in numbers:
            await self.send("workloads", submitted(f"w{number}"))
            await self.send("reports", report("completed", f"w{number}"))

    def size(self, topic):
        return sum(len(value or b"") for value in self.cluster.values(topic))

    def decisions(self):
        return [json.loads(value) for value in self.cluster.values("decisions")]

    async def wait_for(self, line, seconds=60):
        """Wait for a decision, such as "admitted train". Its `written` is on the log's clock."""
        deadline, position = now() + seconds, 0
        while now() < deadline:
            for record in self.cluster.topics["decisions"].read(position, 1000):
                position, decision = record.offset + 1, json.loads(record.value)
                if story([decision]) == [line]:
                    return decision | {"written": record.timestamp}
            await asyncio.sleep(0.1)
        raise AssertionError(f"No {line!r} in {seconds} s: {story(self.decisions())[-10:]}")

    async def check(self):
        """The auditor and a replay both confirm every decision."""
        replay = await verify_history(self.log)
        assert (replay.difference, replay.confirmed) == (None, audit(self.decisions()).seq)
