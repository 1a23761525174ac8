"""Random pools with racks, linked and faulty GPUs, limits on pods, and nodes that fail work."""

import random

from tests.engine.busy_pools import NODES, busy_config, busy_node, busy_pod_set
from tests.engine.harness import GPU, Pool
from tests.engine.random_pools import maybe

LEVELS = ["zone", "rack", "node"]


def racked_node(rng, index):
    node = busy_node(rng, index)
    node["capacity"] |= maybe(rng, 0.3, pods=rng.choice([1, 3]))
    if rng.random() < 0.1:
        del node["labels"]["rack"]
    node |= maybe(rng, 0.5, deviceGroups={GPU: [[0, 2], [1, 3]]})
    return node | maybe(rng, 0.15, faultyDevices={GPU: [rng.randrange(4)]})


def racked_pod_set(rng, name):
    pods = busy_pod_set(rng, name)
    if rng.random() < 0.5:
        wish = maybe(rng, 0.5, required=rng.choice(LEVELS))
        wish |= maybe(
            rng, 0.5, preferred=rng.choice(LEVELS), preferredWaitSeconds=rng.choice([0, 7])
        )
        if rng.random() < 0.3:
            wish["slices"] = [{"level": rng.choice(LEVELS), "size": 2}]
            pods |= {"count": rng.choice([2, 4, 6]), "minCount": rng.choice([2, None])}
        pods["topology"] = wish
    return pods


def racked(seed, steps=30, twin=True):
    rng, pool, serial = random.Random(seed), Pool(twin), 0
    names = [f"q{n}" for n in range(rng.choice([1, 2, 4]))]
    config, limited = busy_config(rng, names, placing=True), rng.choice([0, 0.7, 1])
    config["settings"] |= {
        "topologyLevels": LEVELS[:2],
        "ignoredResources": rng.choice([config["settings"]["ignoredResources"], ["cpu", "memory"]]),
        "brokenNodes": {"failures": rng.choice([1, 2]), "closeSeconds": 9, "avoidSeconds": 12},
    }
    broken = {f"n{index}" for index in rng.sample(range(NODES), rng.choice([0, 2, 3]))}
    nodes = [racked_node(rng, index) for index in range(NODES)]
    pool.send({"type": "config.applied", "config": config}, *nodes)
    for _ in range(steps):
        events = [racked_node(rng, rng.randrange(NODES))] * (rng.random() < 0.15)
        for id, last in {each.get("id"): each for each in pool.decisions}.items():
            about = {"id": id, "attempt": last.get("attempt")}
            if last["type"] == "workload.evicted" and rng.random() < 0.3:
                events.append({"type": "workload.stopped", **about})
            elif last["type"] == "workload.admitted":
                if bad := sorted(broken & {n for pods in last["podSets"] for n in pods["nodes"]}):
                    about |= {"outcome": "Failed", "node": bad[0]}
                if bad or rng.random() < 0.25:
                    events.append({"type": "workload.completed", **about})
        for _ in range(rng.choice([0, 2, 5])):
            serial += 1
            sets = [racked_pod_set(rng, f"p{n}") for n in range(1 + (serial % 7 == 0))]
            events.append(
                {"type": "workload.submitted", "id": f"w{serial}", "queue": rng.choice(names)}
                | {"podSets": sets, "priority": rng.randrange(2), "user": rng.choice("uvw")}
                | {"maxRetries": rng.choice([0, 2])}
                | maybe(rng, limited, maxRuntimeSeconds=rng.choice([10, 30, 100]))
                | maybe(rng, 0.1, uniformityLabel="zone")
            )
        pool.send(*events, at=pool.now / 1000 + rng.choice([0, 1, 1, 3]))
        yield pool
