"""Every case, by name. A case yields each of its figures once for each run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.cases import (
    config,
    costly,
    failover,
    fleet,
    flood,
    kubernetes,
    kueue,
    latency,
    memory,
    observed,
    runner,
    scaling,
    server,
    simulate,
    slurm,
    startup,
    throughput,
    workflows,
)
from benchmarks.figures import Figure


class Case(NamedTuple):
    measure: Callable[[Bench], Iterable[Figure]]
    title: str
    runs: int = 3


CASES = {
    "startup": Case(startup.startup, "`berth --help` and `berth submit`, against bare Python", 9),
    "slurm": Case(slurm.slurm, "`sbatch` and `squeue`, against bare Python", 9),
    "backlog": Case(scaling.backlog, "Engine: an event with 1,000,000 waiting, against 10,000"),
    "queues": Case(scaling.queues, "Engine: an event with 10,000 queues, against 100"),
    "preemption": Case(scaling.preemption, "Engine: a preemptor among 100,000, against 1,000"),
    "placement": Case(scaling.placement, "Engine: a placement on 15,000 nodes, against 1,500"),
    "topology": Case(
        scaling.topology, "Engine: a gang in two levels on 15,000 nodes, against 1,500"
    ),
    "users": Case(scaling.users, "Engine: an event among 10,000 users, against 100"),
    "costly": Case(costly.kinds, "Engine: the costliest kinds of legal input"),
    "costly-search": Case(costly.search, "Engine: a seeded search for more of them", 2),
    "longest-step": Case(costly.longest_step, "Engine: the longest step of a large pool", 1),
    "workflows": Case(workflows.workflows, "Engine: chains, arrays and their failures"),
    "throughput": Case(throughput.throughput, "Lifecycles a second on both logs, and the floor's"),
    "latency": Case(latency.latency, "Submission to visible admission, and the floor's"),
    "runner": Case(runner.short_jobs, "Short commands, beside HyperQueue and no scheduler", 5),
    "runner-kafka": Case(runner.on_kafka, "The same commands, with the bus on Kafka"),
    "kubernetes": Case(
        kubernetes.admissions, "Jobs admitted a second, beside the API server alone"
    ),
    "kueue-large": Case(kueue.large, "Kueue's large scenario, live against virtual time"),
    "kueue-baseline": Case(kueue.baseline, "Kueue's baseline, live against virtual time", 2),
    "fleet": Case(fleet.fleet, "Live placement on 15,000 nodes that send heartbeats", 2),
    "memory": Case(memory.waiting, "The scheduler's memory for each waiting workload", 2),
    "failover": Case(
        failover.failover, "From the leader's death to the standby's first decision", 1
    ),
    "config": Case(config.one_quota, "One quota changed among 10,000 queues and 100,000 workloads"),
    "simulate": Case(simulate.kth, "`berth simulate` of the KTH log under EASY backfilling"),
    "pools": Case(latency.pools, "A quiet pool beside a flooded one on the same Kafka", 2),
    "flood": Case(flood.flood, "A tenant beside one that sends the largest messages", 2),
    "observed": Case(observed.observed, "What scrapes and an open live page cost", 2),
    "server": Case(server.server, "The server with 200,000 waiting and 1,000,000 finished", 1),
    "history": Case(memory.history, "Memory and recovery after 200,000 and 2,000,000 finished", 1),
}
