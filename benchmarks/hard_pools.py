"""Legal pools and work that could be costly, as combinations of traits."""

from random import Random
from typing import Any

from benchmarks.traffic import Document

GPU = "nvidia.com/gpu"
CORES, GPUS = 64, 8

Traits = dict[str, Any]
# The first value of each is the plain one.
TRAITS: dict[str, tuple[Any, ...]] = {
    "queues": (1, 30, 200),
    "tree": ("flat", "nested", "none"),
    "fair": (False, True),
    "placement": ("None", "Pack", "Spread"),
    "preempt": ("never", "within", "reclaim", "both"),
    "grace": (0, 30),
    "flavors": (1, 4),
    "order": ("Queue", "ShortestFirst", "Strict"),
    "memory": ("same", "own"),
    "limits": ("none", "few", "own"),
    "priorities": (1, 3, 1000, 1_000_000),
    "pods": ("one", "gangs", "elastic", "vast", "unlike", "hair", "fractions", "too large"),
    "uniform": (None, "rack", "host"),
    "constraints": ("none", "toleration", "selector", "affinity"),
    "nodes": ("steady", "flapping", "unlike"),
    "topology": (None, "rack", "patient", "slices", "gaps"),
    "failing": (False, True),
    # Whether all the waiting work is in one queue.
    "crowded": (False, True),
}
_TOPOLOGIES: dict[str, Document] = {
    "rack": {"required": "rack"},
    "patient": {"preferred": "rack", "preferredWaitSeconds": 450},
    "slices": {"required": "block", "slices": [{"level": "rack", "size": 1}]},
    "gaps": {},
}


def draw_traits(random: Random) -> Traits:
    return {name: random.choice(values) for name, values in TRAITS.items()}


def describe(traits: Traits) -> str:
    return " ".join(f"{name}={value}" for name, value in traits.items() if value != TRAITS[name][0])


class HardPool:
    def __init__(self, traits: Traits, nodes: int) -> None:
        self.traits = {name: values[0] for name, values in TRAITS.items()} | traits
        self.nodes = nodes
        self.random = Random(1)
        self._serial = 0

    def config(self, paused: bool) -> Document:
        traits, count = self.traits, self.traits["queues"]
        flavors = [f"f{n}" for n in range(traits["flavors"])]
        share = self.nodes / count / len(flavors)
        nominal = {
            "cpu": round(CORES * share),
            "memory": round(share * 2**39),
            GPU: round(GPUS * share),
        }
        preemption = {}
        if traits["preempt"] in ("within", "both"):
            preemption["withinQueue"] = "LowerPriority"
        if traits["preempt"] in ("reclaim", "both"):
            preemption["reclaimWithinCohort"] = "Any"
        common: Document = {"preemption": preemption}
        if traits["order"] == "Strict":
            common["queueingStrategy"] = "StrictFIFO"
        if traits["tree"] != "none" or traits["placement"] == "None":
            common["quotas"] = [{"flavor": name, "nominal": nominal} for name in flavors]
        queues = {f"q{n}": dict(common) for n in range(count)}
        cohorts: Document = {}
        for n, queue in enumerate(queues.values()):
            if traits["tree"] == "flat":
                queue["cohort"] = "all"
            elif traits["tree"] == "nested":
                queue["cohort"] = f"c{n // 10}"
                cohorts |= {
                    f"c{n // 10}": {"parent": f"d{n // 50}"},
                    f"d{n // 50}": {"parent": "all"},
                }
        settings = {
            "paused": paused,
            "topologyLevels": ["block", "rack"],
            "placement": traits["placement"],
            "fairSharing": traits["fair"],
            "evictionGraceSeconds": traits["grace"],
            "backfillOrder": "ShortestFirst" if traits["order"] == "ShortestFirst" else "Queue",
        }
        config = {"queues": queues, "cohorts": cohorts, "settings": settings}
        config["flavors"] = {name: {"nodeLabels": {"zone": name}} for name in flavors}
        return {"type": "config.applied", "config": config}

    def node(self, n: int) -> Document:
        zone = f"f{n * self.traits['flavors'] // self.nodes}"
        memory = 2**39 + n * 2**12 * (self.traits["nodes"] == "unlike")
        return {
            "type": "node.stats",
            "node": f"n{n}",
            "static": True,
            "labels": {
                "host": f"n{n}",
                "rack": f"r{n // 20}",
                "block": f"b{n // 160}",
                "zone": zone,
            },
            "capacity": {"cpu": CORES, "memory": memory, GPU: GPUS},
        }

    def filler(self, per_node: int) -> Document:
        """Small work of half the queues, so that they borrow."""
        queue = self._serial % max(1, self.traits["queues"] // 2)
        requests = {"cpu": CORES / per_node, "memory": 2**30, GPU: GPUS / per_node}
        return self._submission(queue) | {"requests": requests}

    def work(self) -> Document:
        traits, random = self.traits, self.random
        queues = traits["queues"]
        event = self._submission(queues - 1 if traits["crowded"] else random.randrange(queues))
        memory = 2**32 + self._serial * 2**10 * (traits["memory"] == "own")
        event["podSets"] = [
            pods
            | {"name": f"p{n}", "requests": pods["requests"] | {"memory": memory}}
            | self._constraints()
            for n, pods in enumerate(self._pod_sets())
        ]
        for pods in (
            event["podSets"] if traits["topology"] and traits["placement"] != "None" else ()
        ):
            pods["topology"] = _TOPOLOGIES[traits["topology"]]
        if traits["uniform"] and random.random() < 0.5:
            event["uniformityLabel"] = traits["uniform"]
        return event

    def _submission(self, queue: int) -> Document:
        self._serial += 1
        random, limits = self.random, self.traits["limits"]
        event: Document = {"type": "workload.submitted", "id": f"w{self._serial}"}
        event["queue"] = f"q{queue}"
        seconds = {"none": None, "few": random.choice([3600, 7200, 86_400])}
        limit = seconds.get(limits, random.randrange(3600, 86_400))
        priority = random.randrange(self.traits["priorities"])
        event |= {"maxRetries": 2} if self.traits["failing"] else {}
        return event | {"priority": priority, "maxRuntimeSeconds": limit}

    def _pod_sets(self) -> list[Document]:
        random, kind = self.random, self.traits["pods"]
        gpus = random.choice([0.25, 0.3, 0.5, 1] if kind == "fractions" else [1, 1, 2, 4, 8])
        pod = {"requests": {"cpu": 4 * gpus, GPU: gpus}}
        if kind in ("one", "fractions") or random.random() < 0.7:
            return [pod]
        if kind == "gangs":
            return [pod | {"count": random.choice([2, 4, 16, 64])}]
        if kind == "elastic":
            return [pod | {"count": random.choice([16, 256]), "minCount": random.choice([1, 8])}]
        if kind == "too large":
            return [{"requests": {"cpu": 4, GPU: GPUS + 1}}]
        if kind == "vast":
            return [{"count": 100_000, "minCount": 5000, "requests": {"cpu": 0.4}}]
        if kind == "unlike":
            return [
                {"requests": {"cpu": 1}},
                pod | {"count": 4},
                {"count": 2, "requests": {"cpu": 9}},
            ]
        # There is enough in all, but the pods do not pack.
        return [{"requests": {GPU: 0.51 + n / 1000}} for n in range(random.choice([9, 12]))]

    def _constraints(self) -> Document:
        kind, random = self.traits["constraints"], self.random
        if kind == "toleration":
            return {"tolerations": [{"key": f"job{self._serial}", "operator": "Exists"}]}
        if kind == "selector":
            return {"nodeSelector": {"rack": f"r{random.randrange(self.nodes) // 20}"}}
        if kind == "affinity":
            hosts = [f"n{random.randrange(self.nodes)}" for _ in range(3)]
            return {"nodeAffinity": [[{"key": "host", "operator": "NotIn", "values": hosts}]]}
        return {}
