import asyncio
from collections import Counter
from contextlib import closing

import pytest

from berth import Client
from berth.agent.runner.runner import Runner
from berth.agent.settings import RunnerSettings
from berth.client.execution.transport import BusTransport
from tests.backends.contract import Contract, Plug
from tests.backends.plugs import CommandPlug
from tests.scheduler.pool import heartbeat, submitted


class FunctionPlug(Plug):
    keeps_work = False

    def __init__(self, pool):
        self.pool, self.calls, self.ends = pool, Counter(), {}

    async def work(self, attempt):
        self.calls[attempt.id] += 1
        self.ends[attempt.id] = asyncio.Future()
        return await self.ends[attempt.id]

    async def serve(self):
        async with Client(self.pool.bus.address, self.pool.bus.pool) as client:
            await client.execute(self.work)

    async def submit(self, name):
        await self.pool.send(submitted(name))
        return name

    async def starts(self, name):
        return self.calls[name]

    async def is_running(self, name):
        return name in self.ends and not self.ends[name].done()

    async def finish(self, name, exit_code):
        self.ends[name].set_result(exit_code)


class RunnerPlug(CommandPlug):
    settings = {"placement": "Pack"}

    async def serve(self):
        await self.pool.send(heartbeat("n1") | {"static": True})
        with Runner("n1", self.directory / "runner", RunnerSettings(keep_jobs=True)) as runner:
            await runner.run(BusTransport(self.pool.log, "n1"))


class TestFunction(Contract):
    @pytest.fixture
    def plug(self, pool):
        return FunctionPlug(pool)


class TestRunner(Contract):
    @pytest.fixture
    def plug(self, pool, tmp_path):
        with closing(RunnerPlug(pool, tmp_path)) as plug:
            yield plug
