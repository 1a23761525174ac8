"""`berth executor kubernetes` as a process that is killed, paused or given the wrong things."""

import asyncio
import signal
from collections import Counter
from contextlib import asynccontextmanager
from itertools import cycle

import pytest
import yaml
from aiohttp import web

from tests.backends.contract import ScheduledPool
from tests.integrations.kubernetes.lab import PRIORITY, Lab
from tests.support.kubernetes import Kubelet, job
from tests.support.processes import eventually


def arguments(lab):
    where = "--kubeconfig", lab.kubeconfig, "--namespace", lab.namespace.name
    return "executor", "kubernetes", *where


@asynccontextmanager
async def crashing(berth, lab, proxy, moments):
    """Each executor is killed at its first change of a Job, `before` or `after` that is made."""
    lives = []

    async def live():
        for moment in cycle(moments):
            process = berth.start(*arguments(lab), bus=lab.pool.bus)
            killed = asyncio.Event()

            def kill(seen, process=process, killed=killed):
                if seen.method == "PATCH":
                    process.kill()
                    killed.set()
                    return web.Response(status=503)
                return None

            proxy.before = proxy.after = lambda seen: None
            setattr(proxy, moment, kill)
            await killed.wait()
            assert await asyncio.to_thread(process.wait) == -signal.SIGKILL
            lives.append(moment)

    async with asyncio.TaskGroup() as group:
        task = group.create_task(live())
        yield lives
        task.cancel()


async def stories(pool):
    found = {}
    for decision in await pool.read():
        if decision["type"].startswith("workload."):
            assert not decision.get("forced")
            word = decision.get("outcome") or decision["type"].partition(".")[2]
            found[decision["id"]] = f"{found.get(decision['id'], '')} {word}".strip()
    return found


ONCE = "queued admitted Succeeded"
TWICE = "queued admitted evicted requeued admitted Succeeded"


async def test_a_kill_before_or_after_any_write_loses_and_repeats_nothing(berth, pool, lab, proxy):
    await lab.configure(cpus=1)
    async with crashing(berth, lab, proxy, ["before", "after"]) as lives:
        low = lab.create("low", ttlSecondsAfterFinished=0)
        await pool.started(low)
        high = lab.create("high", pods=2, labels={PRIORITY: "high"})
        await pool.decided("queued", high)
        lab.namespace.patch("high", {"spec": {"parallelism": 1}})
        for _ in range(2):
            await lab.runs("high")
            assert not lab.namespace.pods("low")
            await lab.finish("high")
        await pool.started(low, attempt=2)
        await lab.finish("low")
        await lab.is_gone("low")
    assert await stories(pool) == {low: TWICE, high: "queued Cancelled", f"{high}-1": ONCE}
    assert lab.kubelet.starts == {"low": 2, "high": 2}
    assert len(lives) >= 10


@pytest.fixture
def default_lab(kubernetes, pool, lab, proxy):
    namespace = kubernetes.namespace("default")
    with Kubelet(namespace) as kubelet:
        in_default = Lab(pool, namespace, kubelet)
        in_default.kubeconfig = lab.kubeconfig
        yield in_default
    namespace.clear()


async def test_kueues_example_borrows_and_is_reclaimed_through_kills(
    public_data, berth, pool, default_lab, proxy, tmp_path
):
    lab, folder = default_lab, public_data / "kueue-manifests" / "kueueviz"
    (tmp_path / "grace.yaml").write_text("settings: {evictionGraceSeconds: 600}")
    await asyncio.to_thread(berth.run, "apply", folder, tmp_path / "grace.yaml", bus=pool.bus)
    manifest = next(yaml.safe_load_all((folder / "03-agi-job.yaml").read_text()))

    async def finished(count):
        for pod in lab.namespace.pods():
            if pod["status"]["phase"] == "Running":
                lab.namespace.end_pod(pod)
        return len(await pool.events("decisions", type="workload.finished")) == count

    async with crashing(berth, lab, proxy, ["after"]) as lives:
        # The cohort's 1624Mi hold five of these. The emergency queue owns 1Gi of it.
        for _ in range(6):
            lab.create_from(manifest)
        await eventually(lambda: lab.kubelet.starts.total() == 15)
        (waiting,) = lab.namespace.jobs().keys() - lab.kubelet.starts.keys()
        await lab.says(waiting, "InsufficientQuota")
        emergency = job("emergency", "emergency-queue", requests={"memory": "1Gi"})
        await pool.started(lab.create_from(emergency))
        assert len(lab.namespace.pods()) == 1 + 2 * 3
        await eventually(lambda: finished(7), timeout=120)
    assert Counter((await stories(pool)).values()) == {ONCE: 4, TWICE: 3}
    assert sorted(lab.kubelet.starts.values()) == [1, 3, 3, 3, 6, 6, 6]
    assert len(lives) >= 4


async def test_a_paused_executor_does_nothing_once_another_leads(berth, kafka_bus, lab, proxy):
    async with ScheduledPool.on(kafka_bus) as pool:
        lab.pool = pool
        pool.start()
        await lab.configure(cpus=2)
        first = berth.start(*arguments(lab), bus=pool.bus)
        await pool.started(a := lab.create("a"))
        first.send_signal(signal.SIGSTOP)
        second = berth.start(*arguments(lab), bus=pool.bus)
        await pool.started(b := lab.create("b"))

        writes = sum(seen.method != "GET" for seen in proxy.seen)
        first.send_signal(signal.SIGCONT)
        await eventually(lambda: "lost leadership" in first.output())
        assert sum(seen.method != "GET" for seen in proxy.seen) == writes
        assert await asyncio.to_thread(second.stop) == 0
        await lab.finish("a"), await lab.finish("b")
        await pool.decided("finished", a), await pool.decided("finished", b)
        assert await stories(pool) == {a: ONCE, b: ONCE}
    assert lab.kubelet.starts == {"a": 1, "b": 1}


@pytest.mark.parametrize("token", ["unknown", "without rights"])
def test_wrong_credentials_get_a_clear_error(berth, kubernetes, embedded_bus, tmp_path, token):
    if token == "without rights":
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody"}}
        namespace = kubernetes.namespace()
        namespace.create(account)
        token = kubernetes.token(namespace.name, "nobody")
    path = kubernetes.write_kubeconfig(tmp_path / "kubeconfig", token)
    result = berth.run(
        "executor", "kubernetes", "--kubeconfig", path, bus=embedded_bus, check=False
    )
    assert result.returncode == 1 and "deploy/kubernetes/rbac.yaml" in result.stderr
    assert "Traceback" not in result.stderr and token not in result.stderr
