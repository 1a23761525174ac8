"""Small sources and configs for the tests of simulation."""

import json
import random

GENERATOR = """\
cohorts:
- className: cohort
  count: 1
  queuesSets:
  - className: cq
    count: 3
    nominalQuota: 4
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
    workloadsSets:
    - count: 30
      creationIntervalMs: 10
      workloads: [{className: small, runtimeMs: 120, priority: 50, request: 1}]
    - count: 3
      creationIntervalMs: 200
      workloads: [{className: large, runtimeMs: 60, priority: 200, request: 4}]
"""
GENERATED = 99


def teams(cpu, *, strategy="BestEffortFIFO", preempts=True, **settings):
    """The queues `a` and `b` in one cohort, with `cpu` each."""
    queue = {
        "cohort": "all",
        "queueingStrategy": strategy,
        "quotas": [{"flavor": "f", "nominal": {"cpu": cpu}}],
    }
    if preempts:
        queue["preemption"] = {"withinQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    return {"queues": {"a": queue, "b": queue}, "settings": settings}


def queue_of(cpu, **more):
    return {"quotas": [{"flavor": "f", "nominal": {"cpu": cpu}}], **more}


def config_of(**queues):
    return {"queues": queues}


def job(id, at, run, queue="a", **more):
    """A submission for one cpu. Times are seconds."""
    fields = {"id": id, "queue": queue, "requests": {"cpu": 1}, **more}
    fields["payload"] = {"runtimeMs": run * 1000}
    return {"type": "workload.submitted", "time": at * 1000, **fields}


def random_trace(seed, count=150):
    """Crowded instants, with jobs that take no time, overrun their limits or are too large."""
    rng = random.Random(seed)
    rows = [
        f"j{n},{rng.choice('aab')},{rng.choice('xy')},{rng.randrange(3)},{rng.randrange(60) * 5},"
        f"{rng.choice((0, 5, 10, 17, 40))},{rng.choice(('', 10, 40, 60))},"
        f"{rng.choice((1, 1, 2, 3))},{rng.choice((0.5, 1, 1, 2, 2, 5))}"
        for n in range(count)
    ]
    return "\n".join(["id,queue,class,priority,submit,runtime,limit,pods,cpu", *rows])


def node_lines(count, cpu):
    nodes = (
        {"type": "node.stats", "node": f"n{n}", "capacity": {"cpu": cpu}} for n in range(count)
    )
    return "\n".join(map(json.dumps, nodes))


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
