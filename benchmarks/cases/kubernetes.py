"""Jobs from their creation until they are resumed: through Berth, and with no scheduler at all."""

import asyncio
import ssl
import time
from collections.abc import Iterator
from typing import Any

import aiohttp
import orjson

from benchmarks.audit import audit_pool, require
from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.pool import empty_pool
from tests.integrations.programs import find_program
from tests.support.kubernetes import ControlPlane, job
from tests.support.processes import wait_until

_JOBS = 500
_REQUESTS_AT_ONCE = 8
_LONGEST_SECONDS = 300


def admissions(bench: Bench) -> Iterator[Figure]:
    if not find_program("kubernetes", "kube-apiserver"):
        bench.note("Not run: `scripts/test --integrations` installs Kubernetes.")
        return
    bench.note(
        "The Job controller makes a pod for each Job meanwhile. The bus is the embedded log."
    )
    bench.note("Alone, the client that creates each Job resumes it too.")
    bench.note("The executor's own limit on requests is lifted.")
    count = bench.size(_JOBS, 10)
    with ControlPlane(bench.new_directory()) as cluster:
        _jobs_a_second(cluster.namespace(), 10, resumes=True)
        for _ in range(bench.runs):
            alone = _jobs_a_second(cluster.namespace(), count, resumes=True)
            yield Figure("API server alone: Jobs", alone, "/s")
            ours, cpu_seconds = _through_berth(bench, cluster.namespace(), count)
            yield Figure("Berth: Jobs", ours, "/s")
            yield Figure("Berth: executor's CPU for each Job", 1000 * cpu_seconds / count, "ms")
            yield Figure("Berth / API server alone", ours / alone, "x")


def _through_berth(bench: Bench, namespace: Any, count: int) -> tuple[float, float]:
    quotas = [{"flavor": "default", "nominal": {"cpu": count}}]
    config = {"flavors": {"default": {"nodeLabels": {"pool": "a"}}}}
    with empty_pool(bench, bench.embedded_bus()) as pool:
        pool.start("scheduler")
        text = orjson.dumps(config | {"queues": {"main": {"quotas": quotas}}})
        pool.commands.run("apply", "-", input=text, bus=pool.bus)
        pool.processes["executor"] = executor = pool.commands.start(
            *("executor", "kubernetes", "--kubeconfig", namespace.cluster.kubeconfig),
            *("--namespace", namespace.name, "--requests-per-second", 100_000),
            bus=pool.bus,
        )
        executor.wait_for("watching the cluster")
        before = pool.cpu_seconds()["executor"]
        rate = _jobs_a_second(namespace, count, resumes=False)
        cpu_seconds = pool.cpu_seconds()["executor"] - before
        audit_pool(pool.bus).expect("workload.admitted", count)
    return rate, cpu_seconds


def _jobs_a_second(namespace: Any, count: int, *, resumes: bool) -> float:
    seconds = asyncio.run(_create_jobs(namespace, count, resumes))
    # The controller must not be busy with these during the next measurement.
    wait_until(lambda: len(namespace.pods()) == count, _LONGEST_SECONDS, "the pods", interval=1)
    return count / seconds


async def _create_jobs(namespace: Any, count: int, resumes: bool) -> float:
    cluster, names = namespace.cluster, iter(range(count))
    url = cluster.url + namespace.jobs_path
    resume = {"spec": {"suspend": False, "template": {"spec": {"nodeSelector": {"pool": "a"}}}}}

    async def create() -> None:
        for name in names:
            async with session.post(url, json=job(f"job-{name}", "main")) as response:
                await response.read()
            if resumes:
                merge = {"Content-Type": "application/merge-patch+json"}
                async with session.patch(
                    f"{url}/job-{name}", json=resume, headers=merge
                ) as response:
                    await response.read()

    async def see_all_resumed(watch: aiohttp.ClientResponse) -> None:
        resumed = set()
        async for line in watch.content:
            seen = orjson.loads(line)["object"]
            require(seen["kind"] == "Job", f"the watch failed: {seen}")
            if not seen["spec"]["suspend"]:
                resumed.add(seen["metadata"]["name"])
            if len(resumed) == count:
                return
        require(False, f"only {len(resumed)} of {count} Jobs were resumed")

    version = cluster.call("GET", namespace.jobs_path)["metadata"]["resourceVersion"]
    query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": _LONGEST_SECONDS - 10}
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=cluster.authority)
            ),
            headers={"Authorization": f"Bearer {cluster.admin_token}"},
            raise_for_status=True,
        ) as session,
        session.get(url, params=query) as watch,
    ):
        began = time.perf_counter()
        await asyncio.gather(see_all_resumed(watch), *(create() for _ in range(_REQUESTS_AT_ONCE)))
        return time.perf_counter() - began
