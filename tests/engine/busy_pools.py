"""Random pools under load: many queues, long lines of unlike work, and room that comes and goes."""

import random

from tests.engine.harness import GPU, Pool
from tests.engine.random_pools import CLASSES, FLAVORS, maybe, random_queue

NODES = 12


def busy_config(rng, names, placing):
    resources = rng.choice([["cpu"], ["cpu", GPU], ["cpu", GPU]])
    flavors = list(FLAVORS)[: rng.choice([1, 1, 1, 2])]
    cohorts = {}
    for name in ["root", "left", "right", "deep"][: rng.choice([1, 1, 3, 4])]:
        cohorts[name] = {"parent": rng.choice(list(cohorts))} if cohorts else {}
    queues = {name: random_queue(rng, cohorts, resources, flavors, placing) for name in names}
    peaceful, scale = rng.random() < 0.4, 1 + 12 // len(names)
    for queue in queues.values():
        queue.pop("stopPolicy", None)
        if peaceful:
            del queue["preemption"]
        for quota in queue.get("quotas", ()):
            quota["nominal"] = {name: scale * each for name, each in quota["nominal"].items()}
    return {
        "flavors": FLAVORS,
        "priorityClasses": CLASSES,
        "cohorts": cohorts,
        "queues": queues,
        "settings": {
            "placement": rng.choice(["Pack", "Spread"]) if placing else "None",
            "fairSharing": rng.random() < 0.5,
            "evictionGraceSeconds": rng.choice([0, 4]),
            "reserveAfterSeconds": rng.choice([None, 0, 6, 6]),
            "backfillOrder": rng.choice(["Queue", "Queue", "ShortestFirst"]),
            "ignoredResources": ["memory", *([] if GPU in resources else [GPU])],
        },
    }


def busy_node(rng, index):
    return {
        "type": "node.stats",
        "node": f"n{index}",
        "static": True,
        "capacity": {"cpu": rng.choice([4, 8, 8]), "memory": 64, GPU: rng.choice([0, 2, 4])},
        "labels": {"zone": "xy"[index % 2], "rack": f"r{index // 3}"},
        "taints": [{"key": "spot", "effect": "NoSchedule"}] if index % 7 == 6 else [],
    }


def busy_pod_set(rng, name):
    count = rng.choice([1, 1, 1, 1, 2, 3, 8])
    elsewhere = {"key": "rack", "operator": rng.choice(["In", "NotIn"]), "values": ["r0", "r2"]}
    return {
        "name": name,
        "count": count,
        "requests": {"cpu": rng.choice([0.5, 1, 1, 2, 3, 4]), "memory": rng.randint(1, 40)}
        | maybe(rng, 0.4, **{GPU: rng.choice([0.25, 0.5, 1, 1, 2])}),
        **maybe(rng, 0.15, minCount=rng.randint(1, count)),
        **maybe(rng, 0.2, tolerations=[{"key": "spot", "operator": "Exists"}]),
        **maybe(rng, 0.1, nodeAffinity=[[elsewhere]]),
    }


def busy(seed, placing, steps=30, twin=True):
    """Yield a pool after each step, in which more is submitted than ends."""
    rng, pool, serial = random.Random(seed), Pool(twin), 0
    names = [f"q{n}" for n in range(rng.choice([1, 2, 4, 12]))]
    limited, priorities = rng.choice([0, 0.7, 1]), rng.choice([1, 3])
    pool.send(
        {"type": "config.applied", "config": busy_config(rng, names, placing)},
        *(busy_node(rng, index) for index in range(NODES * placing)),
    )
    for step in range(steps):
        events, latest = [], {each.get("id"): each for each in pool.decisions}
        for id, last in latest.items():
            report = {"workload.admitted": "completed", "workload.evicted": "stopped"}
            if last["type"] in report and rng.random() < 0.2:
                kind = f"workload.{report[last['type']]}"
                events.append({"type": kind, "id": id, "attempt": last["attempt"]})
        for _ in range(rng.choice([0, 2, 5, 12])):
            serial += 1
            events.append(
                {
                    "type": "workload.submitted",
                    "id": f"w{serial}",
                    "queue": rng.choice(names),
                    "podSets": [busy_pod_set(rng, f"p{n}") for n in range(1 + (serial % 9 == 0))],
                    **(
                        maybe(rng, 0.05, priorityClass=rng.choice(list(CLASSES)))
                        or {"priority": rng.randrange(priorities)}
                    ),
                    **maybe(rng, limited, maxRuntimeSeconds=rng.randint(5, 80)),
                    **maybe(rng, 0.1, uniformityLabel="rack"),
                }
            )
        if rng.random() < 0.03:
            events.append({"type": "config.applied", "config": busy_config(rng, names, placing)})
        if placing and rng.random() < 0.1:
            events.append(busy_node(rng, rng.randrange(NODES + 2)))
        pool.send(*events, at=2 * step + 1)
        yield pool
