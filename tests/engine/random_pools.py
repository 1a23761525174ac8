"""Random trees, policies, nodes and workloads, from one seed."""

import random
from collections import Counter

from tests.engine.harness import GPU, Pool

QUEUES = ["a", "b", "c", "d", "e", "f"]
NODES = [f"n{index}" for index in range(5)]
FLAVORS = {
    "f1": {},
    "f2": {"nodeLabels": {"zone": "x"}},
    "f3": {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]},
}
CLASSES = {
    "safe": {"priority": 1, "preemptible": False},
    "slow": {"priority": 2, "evictionGraceSeconds": 40},
}


def maybe(rng, chance, **fields):
    return fields if rng.random() < chance else {}


def random_quotas(rng, resources, flavors, has_parent):
    groups = dict.fromkeys(flavors, resources)
    if len(resources) > 1 and rng.random() < 0.25:
        groups = dict.fromkeys(flavors, resources[:1]) | {"extra": resources[1:]}
    quotas = []
    for flavor, resources in groups.items():
        nominal = {resource: rng.randint(0, 6) for resource in resources}
        quota = {"flavor": flavor, "nominal": nominal}
        if has_parent:
            resource = rng.choice(resources)
            quota |= maybe(rng, 0.25, borrowingLimit={resource: rng.randint(0, 4)})
            quota |= maybe(rng, 0.25, lendingLimit={resource: rng.randint(0, nominal[resource])})
        quotas.append(quota)
    return quotas


def random_queue(rng, cohorts, resources, flavors, placing):
    cohort = rng.choice([*cohorts, *cohorts, None])
    reclaim = rng.choice(["Never", "LowerPriority", "Any", "Any"])
    spec = {
        "weight": rng.choice([1, 1, 1, 2, 0.5, 0]),
        "queueingStrategy": rng.choice(["BestEffortFIFO"] * 4 + ["StrictFIFO"]),
        "preemption": {
            "withinQueue": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            **maybe(rng, 0.15, minRuntimeSeconds=7),
            **maybe(
                rng, 0.3 * (reclaim != "Never"), borrowWithinCohort={"policy": "LowerPriority"}
            ),
        },
        "flavorFungibility": {
            "whenCanBorrow": rng.choice(["MayStopSearch", "TryNextFlavor"]),
            "whenCanPreempt": rng.choice(["MayStopSearch", "TryNextFlavor"]),
            "preference": rng.choice(["BorrowingOverPreemption", "PreemptionOverBorrowing"]),
        },
        **maybe(rng, 0.06, stopPolicy=rng.choice(["Hold", "HoldAndDrain"])),
        **maybe(rng, 0.1, rateLimit={"perSecond": 0.5, "burst": 2}),
    }
    if placing and rng.random() < 0.4:
        return spec
    own = rng.sample(flavors, rng.randint(1, len(flavors)))
    quotas = random_quotas(rng, resources, own, cohort is not None)
    return spec | {"quotas": quotas} | ({"cohort": cohort} if cohort else {})


def random_config(rng, placing):
    resources = rng.choice([["cpu"], ["cpu"], ["cpu", GPU], ["cpu", GPU], ["cpu", GPU, "pods"]])
    flavors = list(FLAVORS)[: rng.choice([1, 1, 2, 3])]
    cohorts = {}
    for name in ["root", "left", "right"][: rng.choice([1, 1, 2, 3])]:
        parent = rng.choice(list(cohorts)) if cohorts else None
        quotas = random_quotas(rng, resources, flavors, parent is not None)
        cohorts[name] = maybe(rng, 0.4, quotas=quotas) | ({"parent": parent} if parent else {})
    names = rng.sample(QUEUES, rng.choice([1, 3, 4, 6, 6, 6]))
    return {
        "flavors": FLAVORS,
        "priorityClasses": CLASSES,
        "cohorts": cohorts,
        "queues": {name: random_queue(rng, cohorts, resources, flavors, placing) for name in names},
        "settings": {
            "placement": rng.choice(["Pack", "Spread"]) if placing else "None",
            "fairSharing": rng.random() < 0.5,
            "evictionGraceSeconds": rng.choice([0, 10]),
            "reserveAfterSeconds": rng.choice([None, 0, 15]),
            "backfillOrder": rng.choice(["Queue", "ShortestFirst"]),
            **maybe(rng, 0.1, rateLimit={"perSecond": 1, "burst": 3}),
            **maybe(rng, 0.1, startTimeoutSeconds=50),
            **maybe(rng, 0.05, paused=True),
            **maybe(rng, 0.3, idRetentionSeconds=rng.choice([0, 5])),
            **maybe(rng, 0.5, nodeTimeoutSeconds=20, forgetNodesAfterSeconds=15),
            **maybe(rng, 0.5, nodePressure={"evictAfterSeconds": 2, "reopenAfterSeconds": 5}),
        },
    }


def random_pod_set(rng, name):
    count = rng.choice([1, 1, 1, 2, 4])
    return {
        "name": name,
        "count": count,
        "requests": {"cpu": rng.randint(1, 3)} | maybe(rng, 0.3, **{GPU: rng.choice([0.5, 1, 2])}),
        **maybe(rng, 0.3, minCount=rng.randint(1, count)),
        **maybe(rng, 0.3, tolerations=[{"key": "spot", "operator": "Exists"}]),
        **maybe(rng, 0.1, nodeSelector={"zone": rng.choice("xy")}),
    }


def random_submission(rng, id):
    return {
        "type": "workload.submitted",
        "id": id,
        "queue": rng.choice(QUEUES),
        "podSets": [random_pod_set(rng, f"p{index}") for index in range(rng.choice([1, 1, 1, 2]))],
        **(
            maybe(rng, 0.15, priorityClass=rng.choice(list(CLASSES)))
            or {"priority": rng.randint(0, 3)}
        ),
        **maybe(rng, 0.4, maxRuntimeSeconds=rng.choice([10, 30, 100])),
        **maybe(rng, 0.1, maxRequeues=rng.randint(0, 1)),
        **maybe(rng, 0.2, maxRetries=1),
        **maybe(rng, 0.1, uniformityLabel="zone"),
    }


def random_adoption(rng, id, placing):
    event = random_submission(rng, id) | {"type": "workload.adopted"}
    for pods in event["podSets"]:
        pods["flavors"] = dict.fromkeys(pods["requests"], rng.choice(list(FLAVORS)))
        if placing:
            pods["nodes"] = Counter(rng.choices([*NODES, "unseen"], k=pods["count"]))
    return event | maybe(rng, 0.3, startedTime=rng.randint(0, 60_000))


def random_node_event(rng, admitted=()):
    node, roll = rng.choice(NODES), rng.random()
    if roll < 0.08:
        return {"type": "node.removed", "node": node}
    if roll < 0.2:
        flags = {"cordoned": rng.random() < 0.5, "drain": rng.random() < 0.5}
        return {"type": "node.cordoned", "node": node, **flags}
    index = NODES.index(node)
    return {
        "type": "node.stats",
        "node": node,
        "capacity": {"cpu": 4 + index, GPU: rng.choice([2] * 9 + [0])},
        "labels": {"zone": "xy"[index % 2]},
        "taints": [{"key": "spot", "effect": "NoSchedule"}] if index == 4 else [],
        "static": index < 1,
        "bootId": rng.choice(["one"] * 9 + ["two"]),
        **maybe(
            rng, 0.3, running=[{"id": d["id"], "attempt": d["attempt"]} for d in admitted[::2]]
        ),
        **maybe(rng, 0.4, stats={"memory": {"total": 2**36, "available": rng.choice([0, 2**35])}}),
    }


def random_event(rng, decisions, serial, placing):
    """Most reports are about recent admissions, so some are on time and some late or repeated."""
    admitted = [d for d in decisions if d["type"] == "workload.admitted"][-8:]
    roll = rng.random()
    if placing and rng.random() < 0.25:
        return random_node_event(rng, admitted)
    if roll < 0.03:
        return {"type": "config.applied", "config": random_config(rng, placing)}
    if roll < 0.07:
        return {"type": "workload.cancelled", "id": f"w{rng.randint(0, serial + 3)}"}
    if roll < 0.12:
        id, priority = f"w{rng.randint(0, serial)}", rng.randint(0, 4)
        return {"type": "workload.reprioritized", "id": id, "priority": priority}
    if roll < 0.65 or not admitted:
        id = f"w{serial if rng.random() < 0.9 else rng.randint(0, serial)}"
        return random_adoption(rng, id, placing) if roll < 0.17 else random_submission(rng, id)
    about = rng.choice(admitted)
    kind = rng.choice(["started", "stopped", "completed", "completed"])
    report = {"type": f"workload.{kind}", "id": about["id"], "attempt": about["attempt"]}
    report |= maybe(rng, 0.3, outcome="Failed")
    return report | maybe(rng, 0.3 * placing, node=rng.choice(NODES))


def stir(seed, placing, steps=45, twin=True):
    """Yield a pool after each of many random steps. The harness audits each of them."""
    rng, pool, serial = random.Random(seed), Pool(twin), 0
    pool.send({"type": "config.applied", "config": random_config(rng, placing)})
    pool.send(*(random_node_event(rng) for _ in range(8 * placing)))
    for _ in range(steps):
        events = []
        for _ in range(rng.choice([1, 1, 2, 4])):
            events.append(random_event(rng, pool.decisions, serial, placing))
            serial += 1
        pool.send(*events, at=pool.now / 1000 + rng.choice([0, 1, 1, 3, 8]))
        yield pool
