"""The pool that the fault simulator and the chaos run both use, and its downstream system."""

from collections import Counter

# Two, since the silence of three or more at once would be excused as Berth's own fault.
NODES = ("node-0", "node-1")


def config(queues, placement, node_timeout, *, gpus=2, grace=None):
    """Queues that borrow from each other, and preempt within themselves and to reclaim."""
    queue = {
        "cohort": "all",
        "quotas": [{"flavor": "gpu", "nominal": {"gpu": gpus}}],
        "preemption": {"withinQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
    }
    settings = {
        "placement": placement,
        "nodeTimeoutSeconds": node_timeout,
        "evictionGraceSeconds": grace or node_timeout,
    }
    return {
        "type": "config.applied",
        "config": {"queues": dict.fromkeys(queues, queue), "settings": settings},
    }


def heartbeat(node, gpus):
    return {"type": "node.stats", "node": node, "capacity": {"gpu": gpus}}


def submission(name, queue, random):
    return {
        "type": "workload.submitted",
        "id": name,
        "queue": queue,
        "class": random.choice(["small", "large"]),
        "priority": random.choice([0, 0, 0, 10]),
        "podSets": [{"count": random.choice([1, 1, 2]), "requests": {"gpu": 1}}],
    }


class Downstream:
    def __init__(self):
        self.ended = Counter()

    def react(self, decision):
        """The report that a decision calls for, if any."""
        kind = decision["type"]
        if kind in ("workload.finished", "workload.rejected"):
            self.ended[decision["id"]] += 1
        if kind not in ("workload.admitted", "workload.evicted"):
            return None
        answer = "workload.completed" if kind == "workload.admitted" else "workload.stopped"
        return {"type": answer, "id": decision["id"], "attempt": decision["attempt"]}
