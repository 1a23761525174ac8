"""Random quota cases, in the part of the rules that the reference covers."""

import random

from tests.engine.harness import GPU
from tests.engine.random_pools import maybe
from tests.engine.reference import STRATEGIES

SPOT = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
FLAVORS = [
    {},
    {},
    {"nodeLabels": {"zone": "x", "age": "3"}},
    {"nodeLabels": {"zone": "y"}},
    {"nodeTaints": [SPOT]},
    {"nodeTaints": [SPOT], "tolerations": [{"operator": "Exists"}]},
    {"nodeTaints": [SPOT | {"effect": "PreferNoSchedule"}]},
]
TOLERATIONS = [SPOT, SPOT | {"value": "no"}, {"operator": "Exists"}, SPOT | {"effect": "NoExecute"}]
EXPRESSIONS = [
    {"key": "zone", "operator": "In", "values": ["x"]},
    {"key": "zone", "operator": "NotIn", "values": ["x"]},
    {"key": "zone", "operator": "Exists"},
    {"key": "age", "operator": "DoesNotExist"},
    {"key": "age", "operator": "Gt", "values": ["3"]},
    {"key": "age", "operator": "Lt", "values": ["10"]},
]
GROUPS = [[["cpu"]]] * 4 + [[["cpu", GPU]], [["cpu", GPU]], [["cpu"], [GPU]], [["cpu", "pods"]]]
GROUPS += [[["cpu"], ["pods"]]]


def random_quotas(rng, groups, has_parent, most):
    quotas = []
    for resources, flavors in groups:
        for flavor in rng.sample(flavors, rng.choice([len(flavors)] * 3 + [1])):
            nominal = {resource: rng.randint(0, most) for resource in resources}
            quota = {"flavor": flavor, "nominal": nominal}
            for limit in ("borrowingLimit", "lendingLimit") * has_parent:
                resource = rng.choice(resources)
                quota |= maybe(rng, 0.15, **{limit: {resource: rng.randint(0, nominal[resource])}})
            quotas.append(quota)
    return quotas


def random_queue(rng, cohorts, groups):
    cohort = rng.choice([*cohorts] * 8 + [None])
    reclaim = rng.choice(["Never", "LowerPriority", "Any", "Any"])
    borrow = {"policy": "LowerPriority"} | maybe(rng, 0.4, maxPriorityThreshold=rng.randint(0, 2))
    return {
        **({"cohort": cohort} if cohort else {}),
        "quotas": random_quotas(rng, groups, cohort is not None, 7),
        "weight": rng.choice([1, 1, 1, 2, 0.5, 0]),
        "preemption": {
            "withinQueue": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            **maybe(rng, 0.35 * (reclaim != "Never"), borrowWithinCohort=borrow),
        },
        "flavorFungibility": {
            **maybe(rng, 0.4, whenCanBorrow="TryNextFlavor"),
            **maybe(rng, 0.4, whenCanPreempt="MayStopSearch"),
            **maybe(rng, 0.4, preference="PreemptionOverBorrowing"),
        },
        **maybe(rng, 0.15, queueingStrategy="StrictFIFO"),
        **maybe(rng, 0.04, stopPolicy="Hold"),
    }


def random_config(rng):
    groups = [
        (resources, [f"{resources[0][:3]}-{index}" for index in range(rng.choice([1, 1, 2, 3]))])
        for resources in rng.choice(GROUPS)
    ]
    cohorts = {}
    for name in ["root", "east", "west", "north"][: rng.choice([1, 1, 2, 3, 4])]:
        spec = {"parent": rng.choice(list(cohorts))} if cohorts else {}
        spec |= maybe(rng, 0.3, quotas=random_quotas(rng, groups, bool(cohorts), 3))
        cohorts[name] = spec | maybe(rng, 0.3, weight=rng.choice([0, 0.5, 2]))
    return {
        "flavors": {name: rng.choice(FLAVORS) for _, names in groups for name in names[1:]},
        "cohorts": cohorts,
        "queues": {
            name: random_queue(rng, cohorts, groups) for name in "abcde"[: rng.randint(1, 5)]
        },
        "settings": {
            "evictionGraceSeconds": 0,
            "reserveAfterSeconds": None,
            "fairSharing": rng.random() < 0.5,
            "fairSharingStrategies": rng.choice(
                [STRATEGIES] * 2 + [STRATEGIES[:1], STRATEGIES[1:]]
            ),
            "ignoredResources": ["example.com/"],
        },
    }


def random_pod_sets(rng, queue):
    resources = sorted({r for quota in queue["quotas"] for r in quota["nominal"]} - {"pods"})
    pod_sets = []
    for index in range(rng.choice([1, 1, 1, 2, 3])):
        count = rng.choice([1, 1, 1, 1, 2, 3, 6])
        asked = rng.sample(resources, rng.randint(1, len(resources)))
        sizes = [1] * 8 + [2, 2, 2, 3, 3, 4, 5, 0.5, 0] if count < 3 else [1, 1, 2, 0.5]
        requests = {resource: rng.choice(sizes) for resource in asked}
        requests |= maybe(rng, 0.03, **{"example.com/seat": 1}) | maybe(
            rng, 0.03, rare=rng.randint(0, 1)
        )
        terms = [rng.sample(EXPRESSIONS, rng.randint(1, 2)) for _ in range(rng.randint(1, 2))]
        pod_sets.append(
            {"name": f"p{index}", "count": count, "requests": requests}
            | maybe(rng, 0.5 * (count > 1), minCount=rng.randint(1, count))
            | maybe(rng, 0.3, tolerations=[rng.choice(TOLERATIONS)])
            | maybe(rng, 0.1, nodeSelector={"zone": rng.choice("xy")})
            | maybe(rng, 0.1, nodeAffinity=terms)
        )
    return pod_sets


def as_adopted(rng, queue, pods):
    flavors = {}
    for quota in rng.sample(queue["quotas"], len(queue["quotas"])):
        flavors |= dict.fromkeys(quota["nominal"], quota["flavor"])
    requests = {resource: each for resource, each in pods["requests"].items() if resource != "rare"}
    flavors = {r: flavor for r, flavor in flavors.items() if r in requests or r == "pods"}
    return {
        "name": pods["name"],
        "count": min(2, pods["count"]),
        "requests": requests,
        "flavors": flavors,
    }


def random_case(seed):
    rng = random.Random(seed)
    config = random_config(rng)
    events, time, shapes = [{"type": "config.applied", "time": 0, "config": config}], 0, []
    requeues = rng.choice([0, 0, 1, 99])
    adoptions, repeats = rng.randint(0, 10), rng.choice([0, 0, 0.6])
    for serial in range(adoptions + rng.randint(1, 14)):
        time += 1000 * (rng.random() < 0.5)
        name = rng.choice(list(config["queues"]))
        queue = config["queues"][name]
        is_repeat = shapes and rng.random() < repeats
        shapes.append(rng.choice(shapes) if is_repeat else random_pod_sets(rng, queue))
        event = {"type": "workload.submitted", "time": time, "id": f"w{serial}", "queue": name}
        event |= {"priority": rng.randint(0, 3), "maxRequeues": requeues, "podSets": shapes[-1]}
        if serial < adoptions or rng.random() < 0.1:
            pod_sets = [as_adopted(rng, queue, pods) for pods in shapes[-1]]
            event |= {"type": "workload.adopted", "podSets": pod_sets}
        events.append(event)
        if serial >= adoptions and rng.random() < 0.2:
            time += 1000
            id = f"w{rng.randint(0, serial)}"
            events.append({"type": "workload.cancelled", "time": time, "id": id})
            time += 1000
    return events
