"""The real scheduler and recorder, two of each, under faults in virtual time.

`simulate(seed)` runs a storm, lets things heal, demands that all work ends, and checks the log.
A seed always gives the same run:

    python -m tests.faults.world FIRST_SEED [LAST_SEED]
"""

import asyncio
import json
import logging
import math
import sys
from random import Random

from berth.client.execution.admissions import follow_admissions
from berth.model.limits import MAX_PAYLOAD_BYTES
from berth.recorder import service as recorder
from berth.scheduler import service as scheduler
from berth.store import load_engine
from berth.store.replay import verify_history
from tests.faults import checks
from tests.faults.fleet import NODES, Downstream, config, heartbeat, submission
from tests.faults.memory_log import POOL, Cluster, Process, now
from tests.faults.virtual_time import Host, run_in_virtual_time

STORM_SECONDS = 40
HEALING_SECONDS = 400
WORKLOADS = 30
TASKS = 3
NODE_TIMEOUT = 12
HOUR = 3_600_000
# Longer than any run, and shorter than a step of a clock.
AMPLE_SECONDS = 1800


class World:
    def __init__(self, seed, fencing):
        self.random = random = Random(seed)
        self.cluster = Cluster(random, fault_rate=random.choice([0.003, 0.01, 0.03]))
        self.cluster.fencing = fencing
        self.submitted = set()
        self.garbage = 0
        self.asked = []
        self.held = {}
        self.downstream = Downstream()
        self.hosts = [Host("a"), Host("b", ahead=random.choice([0, 0, 3000, HOUR, -HOUR]))]
        # Small, so that snapshots, full transactions and backlogs all happen in a short run.
        self.settings = scheduler.SchedulerSettings(
            step_records=random.choice([3, 1000]),
            transaction_records=random.choice([5, 10_000]),
            transaction_bytes=random.choice([1, 1 << 20]),
            snapshot_floor_bytes=random.choice([0, 20_000]),
            snapshot_bytes_a_commit=1,
        )

    async def run(self):
        async with asyncio.TaskGroup() as group:
            forever = [
                *(self.supervise("scheduler", self.schedule, host) for host in self.hosts),
                *(self.supervise("recorder", self.record, host) for host in self.hosts),
                *(self.beat(node) for node in NODES),
                self.act_downstream(),
                self.follow_admissions(),
            ]
            tasks = [group.create_task(work) for work in forever]
            weather = group.create_task(self.disturb())
            await self.produce()
            weather.cancel()
            self.cluster.fault_rate, self.cluster.bytes_a_second = 0, math.inf
            for host in self.hosts:
                host.ahead = 0
            await self.submit(submission("last", "a", self.random))
            await self.heal()
            for task in tasks:
                task.cancel()
        await self.check()

    def schedule(self, process, context):
        return scheduler.serve(process, self.settings, context)

    def record(self, process, context):
        return recorder.serve(
            process, recorder.RecorderSettings(self.settings.snapshot_floor_bytes), context
        )

    async def supervise(self, name, serve, host):
        while True:
            process = Process(self.cluster)
            process.task = asyncio.create_task(serve(process, host.context(name, POOL)))
            try:
                await process.task
            except asyncio.CancelledError:
                if asyncio.current_task().cancelling():
                    raise
            await asyncio.sleep(self.random.uniform(0, 10))

    async def disturb(self):
        cluster, random = self.cluster, self.random
        while True:
            await asyncio.sleep(random.uniform(1, 6))
            cluster.compact("state")
            if random.random() < 0.1 and now() > cluster.down_until + 5:
                cluster.faults["outage"] += 1
                cluster.down_until = now() + random.uniform(1, 3 * NODE_TIMEOUT)
            if random.random() < 0.15:
                cluster.faults["clock step"] += 1
                random.choice(self.hosts).ahead += random.choice([-24, -2, 2, 24]) * HOUR
            if random.random() < 0.1:
                cluster.faults["slow broker"] += 1
                cluster.bytes_a_second = random.choice([50_000, 1_000_000, math.inf])
            if random.random() < 0.05:
                cluster.faults["deleted topic"] += 1
                cluster.remake("admissions")

    async def send(self, topic, *events):
        await self.cluster.until_up()
        if topic != "nodes":
            ids = [f"r{len(self.asked) + number}" for number in range(len(events))]
            events = [event | {"requestId": id} for event, id in zip(events, ids, strict=True)]
            self.asked += ids
        self.cluster.append({topic: [(None, json.dumps(event).encode()) for event in events]})

    async def submit(self, event, times=1):
        tasks = [f"{event['id']}-{index}" for index in range(TASKS)]
        self.submitted.update(tasks if "array" in event else [event["id"]])
        await self.send("workloads", *[event] * times)

    async def produce(self):
        random, placement = self.random, self.random.choice(["None", "Pack"])
        queues = ["a", "b"]
        await self.send("config", config(queues, placement, NODE_TIMEOUT))
        for number in range(WORKLOADS):
            await asyncio.sleep(random.expovariate(WORKLOADS / STORM_SECONDS))
            queue = random.choice(queues)
            if number == WORKLOADS // 2:  # A submission right behind the config that allows it.
                queues.append(queue := "late")
                await self.send("config", config(queues, placement, NODE_TIMEOUT))
            event = submission(f"w{number}", queue, random) | {"maxRuntimeSeconds": AMPLE_SECONDS}
            if number == 0:  # It never reports, so only a timer can end it.
                event |= {"id": "endless", "maxRuntimeSeconds": 3}
            elif random.random() < 0.3:
                parent = random.choice(sorted(self.submitted))
                event |= random.choice(
                    [
                        {
                            "after": [
                                {"id": parent, "when": random.choice(["Succeeded", "Finished"])}
                            ]
                        },
                        {"array": {"indexes": f"0-{TASKS - 1}", "maxRunning": 2}},
                        {"gates": ["hold"]},
                    ]
                )
            if random.random() < 0.02:
                self.cluster.faults["oversized work"] += 1
                await self.send("workloads", event | {"payload": "x" * MAX_PAYLOAD_BYTES})
                self.garbage += 1
                event["payload"] = "x" * (MAX_PAYLOAD_BYTES - 2)
            await self.submit(event, random.choice([1, 1, 2]))
            if "gates" in event:
                release = {"type": "workload.released", "id": event["id"]}
                await self.send(random.choice(["workloads", "config"]), release)
            if random.random() < 0.1:
                await self.send("workloads", {"type": "workload.cancelled", "id": event["id"]})
            if random.random() < 0.1:
                await self.send(random.choice(["workloads", "nodes", "config"]), {"type": 7})
                self.garbage += 1

    async def beat(self, node):
        while True:
            await self.send("nodes", heartbeat(node, gpus=4))
            await asyncio.sleep(3)

    async def follow_admissions(self):
        """An entry may go only once the decisions have released its workload."""
        async for changes in follow_admissions(Process(self.cluster).open()):
            for id in [id for id, holding in changes.items() if holding is None]:
                records = self.cluster.topics["decisions"].records
                later = [json.loads(r.value) for r in records if r.key == id.encode()]
                kinds = {each["type"] for each in later if each["seq"] > self.held[id].seq}
                assert kinds & {"workload.requeued", "workload.finished"}, f"{id} was dropped"
            self.held |= changes

    async def act_downstream(self):
        loop, position = asyncio.get_running_loop(), 0
        due = []
        while True:
            await asyncio.sleep(0.5)
            for record in self.cluster.topics["decisions"].read(position, 1000):
                position = record.offset + 1
                report = self.downstream.react(json.loads(record.value))
                if report and report["type"] == "workload.stopped":
                    due.append((0, report))
                elif report and report["id"] != "endless":
                    due.append((loop.time() + self.random.uniform(0, 6), report))
            ready = [report for time, report in due if time <= loop.time()]
            due = [(time, report) for time, report in due if time > loop.time()]
            if ready:
                await self.send("reports", *ready)

    async def heal(self):
        deadline = now() + HEALING_SECONDS
        while problem := self.unsettled():
            assert now() < deadline, problem
            await asyncio.sleep(2)

    def unsettled(self):
        cluster = self.cluster
        if waiting := self.submitted - self.downstream.ended.keys():
            return f"never ended: {sorted(waiting)}"
        if len(cluster.values("invalid")) < self.garbage:
            return "an invalid message got no notice"
        if len(cluster.values("replies")) < len(self.asked):
            return "a request got no answer"
        if any(self.held.values()):
            return "a reader of the admissions has work that ended"
        for status in map(json.loads, cluster.latest("queues").values()):
            if status["pending"] or status["admitted"]:
                return f"a queue's status is stale: {status}"
        summaries = cluster.latest("summaries").values()
        return checks.summary_problem(cluster.values("decisions"), summaries)

    async def check(self):
        cluster = self.cluster
        decisions = cluster.values("decisions")
        checks.check_decisions(decisions, self.submitted)
        forced = [value for value in decisions if json.loads(value).get("forced")]
        assert not forced, f"a report in time lost to a deadline: {forced[0]}"
        assert cluster.latest("admissions") == {}
        self.check_times()
        assert len(cluster.values("invalid")) == self.garbage
        answers = [json.loads(value) for value in cluster.values("replies")]
        assert sorted(answer["requestId"] for answer in answers) == sorted(self.asked)
        assert "IdInUse" not in {answer.get("reason") for answer in answers}
        log = Process(cluster).open()
        assert (await load_engine(log)).seq == len(decisions)
        replay = await verify_history(log)
        assert (replay.difference, replay.confirmed) == (None, len(decisions))

    def check_times(self):
        """No limit ended work early, and the pool's time came back to the clock."""
        records = self.cluster.topics["decisions"].records
        for decision in map(json.loads, self.cluster.values("decisions")):
            is_over = decision.get("reason") == "RuntimeExceeded"
            assert not is_over or decision["id"] == "endless", f"ended early: {decision}"
        behind = records[-1].timestamp - json.loads(records[-1].value)["time"]
        assert -500 < behind < 60_000, f"the last decision's time is {behind} ms behind the clock"


def simulate(seed, *, fencing=True):
    """Raises if anything went wrong. Returns the cluster, with its log and its count of faults."""
    world = World(seed, fencing)
    try:
        run_in_virtual_time(world.run())
    except Exception as error:
        error.add_note(f"Reproduce it with: python -m tests.faults.world {seed}")
        raise
    return world.cluster


if __name__ == "__main__":
    first, last = int(sys.argv[1]), int(sys.argv[-1])
    logging.basicConfig(level="INFO" if first == last else "CRITICAL")
    for seed in range(first, last + 1):
        print(seed, dict(+simulate(seed).faults))
