"""One test's namespace, pool and executors."""

import ssl
import time
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from berth.executors.kubernetes.backend import KubernetesSettings, opener
from berth.executors.service import serve
from berth.executors.settings import ExecutorSettings
from berth.runtime.context import Context
from tests.backends.contract import Plug
from tests.support.kubernetes import job
from tests.support.processes import eventually, free_port

PRIORITY = "kueue.x-k8s.io/priority-class"
SPOT = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}


class Lab(Plug):
    def __init__(self, pool, namespace, kubelet):
        self.pool, self.namespace, self.kubelet = pool, namespace, kubelet
        self.kubeconfig = namespace.cluster.kubeconfig
        self.executor = ExecutorSettings("kubernetes")
        self.scope, self.requests_per_second = namespace.name, 200
        self.mirror_nodes, self.place_timeout = False, 300

    async def configure(self, cpus=2, flavor="spot", queue="main", **settings):
        """A queue in which `high` preempts, on a flavor that has a label and a toleration."""
        config = {
            "flavors": {flavor: {"nodeLabels": {flavor: "yes"}, "tolerations": [SPOT]}},
            "queues": {
                queue: {
                    "quotas": [{"flavor": flavor, "nominal": {"cpu": cpus, "memory": "64Gi"}}],
                    "preemption": {"withinQueue": "LowerPriority"},
                }
            },
            "priorityClasses": {"high": {"priority": 100}},
            "settings": {"evictionGraceSeconds": 600, **settings},
        }
        accepted = len(await self.pool.events("decisions", type="config.accepted"))
        await self.pool.send({"type": "config.applied", "config": config})
        await self.pool.until("decisions", accepted + 1, type="config.accepted")

    async def serve(self):
        bus = self.pool.bus
        settings = KubernetesSettings(
            self.kubeconfig,
            None,
            self.scope,
            self.requests_per_second,
            self.mirror_nodes,
            self.place_timeout,
        )
        context = Context("executor", bus.pool)
        await serve(bus, self.executor, opener(settings), context)

    def create(self, name, queue="main", **more):
        """Make a Job, and return its workload's id."""
        return self.create_from(job(name, queue, **{"backoffLimit": 0} | more))

    def create_from(self, manifest):
        meta = self.namespace.create(manifest)["metadata"]
        return f"k8s.{meta['namespace']}.{meta['name']}.{meta['uid'][:8]}"

    async def submit(self, name, *, stuck=False):
        if stuck:
            self.kubelet.stuck.add(name)
        return self.create(name)

    async def starts(self, name):
        return self.kubelet.starts[name]

    async def is_running(self, name):
        return bool(self.kubelet.running(name))

    async def finish(self, name, exit_code=0, reason=None):
        self.namespace.finish(name, exit_code, reason)

    async def runs(self, name, pods=1):
        """Wait until so many of its pods run, and return them."""

        def enough():
            found = self.kubelet.running(name)
            found = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
            return len(found) == pods and found

        return await eventually(enough, what=f"{pods} pods of {name}")

    async def says(self, name, reason):
        """Wait until the Job gives this reason, and return all that it says."""

        def status():
            text = self.namespace.job(name)["metadata"].get("annotations", {}).get("berth/status")
            return text if (text or "").startswith(f"{reason}: ") else None

        return await eventually(status, what=f"{name} to say {reason}")

    async def event(self, name, reason):
        def found():
            return [each for each in self.namespace.events(name) if each["reason"] == reason]

        return (await eventually(found, what=f"the Event {reason} on {name}"))[0]

    async def is_gone(self, name):
        await eventually(lambda: name not in self.namespace.jobs(), what=f"{name} to go")


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    time: float


class Proxy:
    """Passes requests on to the real API server. `before` and `after` may answer in its place."""

    def __init__(self, cluster):
        self._cluster, self._port = cluster, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.seen = []
        self.before = self.after = lambda seen: None
        self._watches = set()

    @asynccontextmanager
    async def serving(self):
        trust = ssl.create_default_context(cafile=self._cluster.authority)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust)
        ) as self._session:
            server = web.Server(self._pass_on, handler_cancellation=True, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            try:
                yield self
            finally:
                await runner.cleanup()

    def cut_watches(self):
        for watch in self._watches:
            watch.close()

    async def _pass_on(self, request):
        seen = Seen(request.method, request.path, dict(request.query), time.monotonic())
        self.seen.append(seen)
        body = await request.read()
        if (answer := self.before(seen)) is not None:
            return answer
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        async with self._session.request(
            seen.method,
            self._cluster.url + seen.path,
            params=seen.query,
            headers=headers,
            data=body,
        ) as real:
            if (answer := self.after(seen)) is not None:
                return answer
            response = web.StreamResponse(status=real.status)
            if "watch" in seen.query:
                self._watches.add(real)
            with suppress(aiohttp.ClientError):
                await response.prepare(request)
                async for chunk in real.content.iter_any():
                    await response.write(chunk)
            return response
