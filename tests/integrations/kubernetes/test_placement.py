"""Berth chooses the nodes, and the real kube-scheduler binds the pods."""

import json

import pytest

from tests.backends.contract import serving
from tests.integrations.kubernetes.lab import PRIORITY
from tests.support.kubernetes import job
from tests.support.processes import eventually

REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
INDEX = "batch.kubernetes.io/job-completion-index"
PLACED = {"placement": "Pack", "topologyLevels": ["rack"]}


@pytest.fixture(scope="module", autouse=True)
def _scheduler(kubernetes):
    with kubernetes.scheduling():
        yield


@pytest.fixture
def add_node(kubernetes, lab):
    def add(name, rack, **allocatable):
        labels = {"rack": rack, "spot": "yes", "kubernetes.io/hostname": f"host-{name}"}
        kubernetes.add_node(name, labels, {"cpu": 2, "memory": "8Gi", "pods": 10} | allocatable)

    lab.kubelet.binds, lab.mirror_nodes = False, True
    yield add
    kubernetes.call("DELETE", "/api/v1/nodes")


def gang(name, pods, annotations, **more):
    manifest = job(name, "main", pods=pods, completionMode="Indexed", **more)
    manifest["spec"]["template"]["metadata"] = {"annotations": annotations}
    return manifest


async def nodes_by_rank(lab, name, count):
    pods = await lab.runs(name, count)
    pods.sort(key=lambda pod: int(pod["metadata"]["annotations"][INDEX]))
    return [pod["spec"]["nodeName"] for pod in pods]


async def told(pool, node, holds):
    async def last():
        events = await pool.events("nodes", node=node)
        return events and holds(events[-1]) and events[-1]

    return await eventually(last, what=f"news of {node}")


async def test_nodes_are_mirrored_with_the_room_that_other_pods_leave(
    kubernetes, pool, lab, add_node
):
    await lab.configure(**PLACED)
    for name in "abc":
        add_node(name, "r1")
    pod = job("", "", requests={"cpu": "500m"}, pod={"nodeName": "a"})["spec"]["template"]
    lab.kubelet.stuck.add("daemon")
    metadata = {"name": "daemon", "labels": {"job-name": "daemon"}}
    lab.namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata} | pod)
    async with serving(lab):
        stats = await told(pool, "a", bool)
        assert stats["capacity"] == {"cpu": 1.5, "memory": 8 << 30, "pods": 9}
        assert stats["labels"].items() >= {("rack", "r1"), ("berth/executor", "kubernetes.default")}
        lab.namespace.finish("daemon")
        await told(pool, "a", lambda stats: stats["capacity"]["cpu"] == 2)

        kubernetes.call("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
        down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        kubernetes.call("PATCH", "/api/v1/nodes/b/status", down)
        await told(pool, "a", lambda stats: "unschedulable" in str(stats["taints"]))
        await told(pool, "b", lambda stats: "not ready" in stats.get("fault", ""))
        id = lab.create("plain", pods=2)
        assert (await pool.decided("admitted", id))["podSets"][0]["nodes"] == {"c": 2}
        await lab.runs("plain", 2)
        kubernetes.call("DELETE", "/api/v1/nodes/a")
        await pool.until("nodes", type="node.removed", node="a")
    kubernetes.call("DELETE", "/api/v1/nodes/b")
    async with serving(lab):
        await pool.until("nodes", type="node.removed", node="b")
    assert {stats["capacity"]["cpu"] for stats in await pool.events("nodes", node="c")} == {2}


async def test_each_rank_runs_on_its_node_within_one_rack(pool, lab, add_node):
    await lab.configure(cpus=20, **PLACED)
    for name, rack, cpus in ("a", "r1", 3), ("b", "r2", 2), ("c", "r3", 3), ("d", "r2", 2):
        add_node(name, rack, cpu=cpus)
    terms = [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    slices = json.dumps([{"topology": "kubernetes.io/hostname", "size": 2}])
    asked = {REQUIRED: "rack", LAYERS: slices}
    async with serving(lab):
        await pool.until("nodes", 4)
        id = lab.create_from(gang("low", 4, asked, pod={"affinity": {"nodeAffinity": required}}))
        assert await nodes_by_rank(lab, "low", 4) == list("bbdd")
        await pool.started(id)
    lost = next(p for p in lab.namespace.pods("low") if p["metadata"]["annotations"][INDEX] == "2")
    lab.namespace.end_pod(lost, 1)
    async with serving(lab):
        assert await nodes_by_rank(lab, "low", 4) == list("bbdd")
        lab.create_from(gang("high", 4, asked, labels={PRIORITY: "high"}))
        assert await nodes_by_rank(lab, "high", 4) == list("bbdd")
        assert "schedulingGates" not in lab.namespace.job("low")["spec"]["template"]["spec"]


async def test_a_job_whose_node_has_no_room_is_given_back(pool, lab, add_node):
    await lab.configure(**PLACED)
    add_node("a", "r1")
    lab.place_timeout = 1
    # Berth knows nothing of ports, so it puts both pods on the one node.
    manifest = job("ports", "main", pods=2)
    port = {"containerPort": 80, "hostPort": 80}
    manifest["spec"]["template"]["spec"]["containers"][0]["ports"] = [port]
    id = lab.create_from(manifest)
    async with serving(lab):
        assert "got no room on a in 1 s" in (await lab.event("ports", "Unschedulable"))["message"]
        await pool.decided("requeued", id)


async def test_without_placement_only_a_preference_is_waived(pool, lab, add_node):
    await lab.configure(cpus=20)
    add_node("a", "r1", cpu=4)
    lab.create_from(gang("strict", 2, {REQUIRED: "rack"}))
    lab.create_from(gang("easy", 2, {PREFERRED: "rack"}))
    async with serving(lab):
        assert "the pool does not choose nodes" in await lab.says("strict", "Invalid")
        assert "preferred topology is ignored" in await lab.says("easy", "Admitted")
        await lab.runs("easy", 2)
        assert not lab.namespace.pods("strict")
        await lab.configure(cpus=20, **PLACED)
        assert await nodes_by_rank(lab, "strict", 2) == ["a", "a"]
