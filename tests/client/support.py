"""A pool with real processes, and a desk at which a test writes the decisions itself."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, suppress

import psutil

from berth import BlockingClient
from berth.agent.host.gpus import Gpus
from berth.agent.runner.runner import Runner
from berth.agent.settings import RunnerSettings
from berth.client.execution.transport import BusTransport
from berth.client.output.job_files import JobDirectory
from tests.support.pools import read_topic, write_topics
from tests.support.processes import eventually


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words(path):
    return path.read_text().split() if path.exists() else []


def shell(script, **fields):
    return {"command": ["sh", "-c", script], **fields}


def output_of(root, id):
    pods = JobDirectory.of(root, id).pods()
    return b"".join(data for pod in pods for _, data in pod.read_log(0)).decode()


class Desk:
    """Writes decisions as docs/messages.md has them, in orders that a scheduler is slow to give."""

    def __init__(self, bus, log):
        self.bus, self.log = bus, log
        self.seq = 0
        self.reports = []

    @classmethod
    @asynccontextmanager
    async def open(cls, bus):
        async with bus.open() as log:
            await log.ensure_topics()
            desk = cls(bus, log)
            async with running(desk._collect_reports()):
                yield desk

    async def _collect_reports(self):
        async with self.log.follow(["reports"]) as reader:
            while True:
                self.reports += [json.loads(r.value) for r in await reader.poll(1000, 1)]

    def kinds(self, id):
        mine = [report for report in self.reports if report["id"] == id]
        return [f"{r['type'].removeprefix('workload.')} {r['attempt']}" for r in mine]

    async def ending(self, id, attempt=1):
        def find():
            mine = (r for r in self.reports if (r["id"], r["attempt"]) == (id, attempt))
            return next((r for r in mine if r["type"] != "workload.started"), None)

        return await eventually(find)

    def decision(self, kind, id, **fields):
        self.seq += 1
        now = int(time.time() * 1000)
        common = {"seq": self.seq, "time": now, "id": id, "queue": "default", "class": "default"}
        return {"type": f"workload.{kind}", **common, **fields}

    async def hold(self, decision):
        message = (decision["id"].encode(), json.dumps(decision).encode())
        await self.log.publish({"admissions": [message]})
        return decision

    async def admit(self, id, attempt=1, payload=None, nodes=None, devices=None, **fields):
        nodes, requests = nodes or {"n1": 1}, fields.pop("requests", {"cpu": 0.5})
        resource = fields.pop("resource", "nvidia.com/gpu")
        pods = {"name": "main", "count": sum(nodes.values()), "requests": requests}
        pods |= {"flavors": {}, "nodeSelector": {}, "tolerations": [], "nodes": nodes}
        fields |= {"attempt": attempt, "namespace": "default", "name": id, "priority": 0}
        fields |= {"borrowing": False, "borrowed": {}, "payload": payload}
        pod_sets = [pods | ({"devices": {resource: devices}} if devices else {})]
        return await self.hold(self.decision("admitted", id, podSets=pod_sets, **fields))

    async def evict(self, id, attempt=1, grace=60, clock_ahead=0):
        now = int((time.time() + clock_ahead) * 1000)
        fields = {"reason": "InQueuePreemption", "message": "", "nodes": {"n1": 1}}
        fields |= {"time": now, "deadline": now + int(grace * 1000)}
        await self.hold(self.decision("evicted", id, attempt=attempt, **fields))

    @asynccontextmanager
    async def runner(self, root, gpus=(), **settings):
        """The runner of the node `n1`."""

        async def found():
            return Gpus(gpus)

        with Runner("n1", root, RunnerSettings(**settings), found) as runner:
            await runner.check()
            async with running(runner.run(BusTransport(self.log, "n1"))):
                yield runner

    async def release(self, id):
        await self.log.publish({"admissions": [(id.encode(), None)]})


class LivePool:
    def __init__(self, berth, bus, directory):
        self.berth, self.bus, self.directory = berth, bus, directory

    def run(self, *args, **options):
        return self.berth.run(*args, bus=self.bus, **options)

    def start(self, *args, **options):
        return self.berth.start(*args, bus=self.bus, **options)

    def client(self, **options):
        return BlockingClient(self.bus.address, self.bus.pool, **options)

    def schedule(self, queues=None, **settings):
        """Start a scheduler. By default it has one queue of 2 CPUs that preempts."""
        quotas = [{"flavor": "any", "nominal": {"cpu": 2}}]
        default = {"quotas": quotas, "preemption": {"withinQueue": "LowerPriority"}}
        config = {"queues": queues or {"default": default}, "settings": settings}
        self.publish("config", {"type": "config.applied", "config": config})
        return self.start("scheduler")

    def agent(self, node, cpu=1, *options, **process):
        sizes = ("--capacity", f"cpu={cpu}", "--interval", 0.3, "--address", "127.0.0.1")
        return self.start("agent", "--run", "--node", node, *sizes, *options, **process)

    def publish(self, topic, event):
        write_topics(self.bus, **{topic: [("key", event)]})

    def events(self, topic):
        return read_topic(self.bus, topic)

    def story(self, id):
        """The decisions about a workload, as `admitted 1`."""
        mine = [each for each in self.events("decisions") if each.get("id") == id]
        return [f"{d['type'].split('.')[1]} {d.get('attempt', '')}".strip() for d in mine]
