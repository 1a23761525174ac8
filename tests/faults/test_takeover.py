"""Single faults at every point of a takeover, and what a leader makes of a silent node."""

import asyncio
import json
from random import Random

import pytest

from berth.scheduler.service import SchedulerSettings, serve
from tests.faults.memory_log import POOL, Cluster, Process, now
from tests.faults.virtual_time import Host, run_in_virtual_time, virtual_clock
from tests.scheduler.pool import config, heartbeat, story, submitted


class FreezesOnce(Process):
    def __init__(self, cluster, at_call):
        super().__init__(cluster)
        self.calls_left = at_call

    async def call(self, weight=1):
        self.calls_left -= 1
        if self.calls_left == 0:
            self.freeze(20)
        await super().call(weight)


def start(process):
    context = Host().context("scheduler", POOL)
    return asyncio.create_task(serve(process, SchedulerSettings(), context))


def send(cluster, **events):
    cluster.append({topic: [(None, json.dumps(event).encode())] for topic, event in events.items()})


def decisions(cluster):
    return [json.loads(value) for value in cluster.values("decisions")]


@pytest.mark.parametrize("at_call", range(1, 16))
def test_a_new_pools_first_leader_may_freeze_at_any_point(at_call):
    async def scenario():
        cluster = Cluster(Random(0))
        send(cluster, config=config(), workloads=submitted("w"))
        first = start(FreezesOnce(cluster, at_call))
        await asyncio.sleep(1)
        second = start(Process(cluster))
        await asyncio.sleep(25)
        assert story(decisions(cluster)) == ["accepted config", "queued w", "admitted w"]
        assert not first.done()
        assert not second.done()

    run_in_virtual_time(scenario())


@pytest.mark.parametrize("outage", [0, 6, 15, 60])
def test_a_node_has_its_whole_timeout_after_an_outage_and_no_more(outage):
    async def scenario():
        cluster = Cluster(Random(0))
        settings = {"placement": "Pack", "nodeTimeoutSeconds": 10}
        send(cluster, config=config(settings), workloads=submitted("w"), nodes=heartbeat("node"))
        silent_from = virtual_clock()
        task = start(Process(cluster))
        if outage:
            await asyncio.sleep(5)
            cluster.down_until = now() + outage
            silent_from = virtual_clock() + 1000 * outage
        await asyncio.sleep(outage + 20)
        (evicted,) = [d for d in decisions(cluster) if d.get("reason") == "NodeLost"]
        assert 10_000 <= evicted["time"] - silent_from < 11_000
        assert not task.done()

    run_in_virtual_time(scenario())
