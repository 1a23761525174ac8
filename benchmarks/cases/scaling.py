"""How the engine's CPU time grows with the backlog, the queues, the running work and the nodes."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import orjson

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.gpu_mix import CONFIG, PODS_A_NODE, GpuMix
from benchmarks.hard_pools import GPU
from benchmarks.rig import Rig, Window, compare
from benchmarks.traffic import Document, queue
from berth.model.decisions import Admitted
from berth.model.events import Completed, Event, Submitted
from berth.model.quantity import Resources
from berth.wire.events import decode_event

_CORES = {cores: Resources.parse({"cpu": cores}) for cores in (1, 2, 4)}
_SIZES = tuple(_CORES.values())
_SHARING = {"fair sharing off": False, "fair sharing on": True}
_QUOTA = {"cpu": 8}
_PREEMPTORS_A_STEP = 10
_VICTIMS_EACH = 4
_BORROWERS = 10
_BY_USE = {"lineOrder": "LeastUsage"}
_LIMITED = {"perUser": {"maxRunning": 3}, "budget": {"perUserHours": {"cpu": 1000}}}
# With how many cores the queue has.
_USER_POLICIES: dict[str, tuple[int, Document]] = {
    "by use": (500, _BY_USE),
    "by use, with most users running": (40_000, _BY_USE),
    "with limits and budgets": (500, _BY_USE | _LIMITED),
    "by estimate": (500, {"lineOrder": "ShortestEstimate"}),
}
# Pods, and GPUs for each.
_GANGS = (2, 2), (4, 1), (4, 4), (2, 8), (8, 8), (16, 8), (32, 8)


def backlog(bench: Bench) -> Iterator[Figure]:
    bench.note("CPU time for each event, by the number waiting in 100 queues in cohorts of 10.")
    sizes = bench.size(10_000, 1000), bench.size(1_000_000, 2000)
    for title, fair in _SHARING.items():
        yield from compare(bench, title, sizes, partial(_backlogged, 100, 10, fair), 2)


def queues(bench: Bench) -> Iterator[Figure]:
    bench.note("CPU time for each event, by the number of queues. Each has about 10 waiting.")
    sizes = bench.size(100, 20), bench.size(10_000, 40)
    for layout, cohort_size, limit in ("cohorts of 10", 10, 2), ("one cohort", sizes[-1], 1.5):
        for sharing, fair in _SHARING.items():

            def build(size: int, cohort_size: int = cohort_size, fair: bool = fair) -> Window:
                return _backlogged(size, cohort_size, fair, 10 * size)

            yield from compare(bench, f"{layout}, {sharing}", sizes, build, limit)


def _backlogged(queues: int, cohort_size: int, fair: bool, waiting: int) -> Window:
    """Workloads of 1, 2 and 4 cores fill the quota, with about `waiting` more behind them."""
    names = [f"q{n}" for n in range(queues)]
    specs = {name: queue(f"c{n // cohort_size}", _QUOTA) for n, name in enumerate(names)}
    rig, numbers = Rig({"queues": specs, "settings": {"fairSharing": fair}}), count()

    def submission(name: str) -> Event:
        return Submitted(id=f"w{next(numbers)}", queue=name, requests=rig.random.choice(_SIZES))

    def window(seconds: float) -> float:
        cpu, events, _ = rig.churn(seconds, submission)
        return cpu / events

    rig.fill(submission(names[n % queues]) for n in range(waiting + 4 * queues))
    return window


def preemption(bench: Bench) -> Iterator[Figure]:
    bench.note(f"CPU time for each preemptor of {_VICTIMS_EACH} victims, by the number running.")
    sizes = bench.size(1000, 100), bench.size(100_000, 200)
    for title, reclaims in ("within a queue", False), ("reclaiming in a cohort", True):
        yield from compare(bench, title, sizes, partial(_preempting, reclaims), 3)


def _preempting(reclaims: bool, running: int) -> Window:
    if reclaims:
        holders = [f"borrower{n}" for n in range(_BORROWERS)]
        specs = {name: queue("all", {"cpu": 0}) for name in holders}
        specs["owner"] = queue("all", {"cpu": running}, reclaimWithinCohort="Any")
    else:
        holders = ["owner"]
        specs = {"owner": queue(None, {"cpu": running}, withinQueue="LowerPriority")}
    rig, numbers = Rig({"queues": specs, "settings": {"evictionGraceSeconds": 0}}), count()
    rig.fill(
        Submitted(id=f"w{n}", queue=holders[n % len(holders)], priority=n % 7, requests=_CORES[1])
        for n in range(running)
    )
    rig.audit.expect("workload.admitted", running)

    def window(seconds: float) -> float:
        cpu, preemptors, evicted = 0.0, 0, rig.audit.counts["workload.evicted"]
        while cpu < seconds / 2:
            names = [f"p{next(numbers)}" for _ in range(_PREEMPTORS_A_STEP)]
            began, size = rig.cpu_seconds, _CORES[_VICTIMS_EACH]
            decisions = rig.step(
                [Submitted(id=name, queue="owner", priority=100, requests=size) for name in names]
            )
            cpu, preemptors = cpu + rig.cpu_seconds - began, preemptors + len(names)
            admitted = {each.id for each in decisions if type(each) is Admitted}
            require(admitted == set(names), "the preemptors were not the ones admitted")
            rig.step([Completed(name, 1) for name in names])  # The victims start again.
        rig.check()
        rig.audit.expect("workload.evicted", evicted + _VICTIMS_EACH * preemptors)
        return cpu / preemptors

    return window


def placement(bench: Bench) -> Iterator[Figure]:
    bench.note(
        f"CPU time to place one pod and free another, by nodes, at {PODS_A_NODE} pods a node."
    )
    sizes = bench.size(1500, 30), bench.size(15_000, 60)
    return compare(bench, "Pack", sizes, partial(_placing, GpuMix(bench)), 2)


def _placing(mix: GpuMix, nodes: int) -> Window:
    rig, numbers = Rig(CONFIG, nodes=True), count()

    def told(value: bytes | None) -> Event:
        rig.audit.add_events([value or b""])
        return decode_event(value)

    def submission(_: str = "") -> Event:
        return told(mix.pod(next(numbers))[1])

    def window(seconds: float) -> float:
        cpu, _, placements = rig.churn(seconds, submission)
        return cpu / placements

    rig.fill(told(orjson.dumps(mix.node(n) | {"static": True})) for n in range(nodes))
    rig.fill(submission() for _ in range(PODS_A_NODE * nodes))
    return window


def topology(bench: Bench) -> Iterator[Figure]:
    bench.note(
        "CPU time to place one gang and free another, by nodes, with 80% of the GPUs in use."
    )
    bench.note("A gang needs one block and prefers one rack. A rack has 20 nodes.")
    sizes = bench.size(1500, 160), bench.size(15_000, 320)
    yield from compare(bench, "blocks of 8 racks", sizes, partial(_racked, None), 2)
    yield from compare(bench, "4 blocks", sizes, partial(_racked, 4), 2)


def _racked(blocks: int | None, nodes: int) -> Window:
    settings = {"placement": "Pack", "topologyLevels": ["block", "rack"]}
    rig, numbers = Rig({"queues": {"q": {}}, "settings": settings}, nodes=True), count()

    def told(event: Document) -> Event:
        rig.audit.add_events([line := orjson.dumps(event)])
        return decode_event(line)

    def node(n: int) -> Event:
        labels = {"rack": f"r{n // 20}", "block": f"b{n // 20 % blocks if blocks else n // 160}"}
        size = {"capacity": {"cpu": 64, GPU: 8}, "static": True}
        return told({"type": "node.stats", "node": f"n{n}", "labels": labels, **size})

    def submission(_: str = "") -> Event:
        pods, gpus = rig.random.choice(_GANGS)
        wish = {"required": "block", "preferred": "rack"}
        sets = [{"count": pods, "requests": {"cpu": 4 * gpus, GPU: gpus}, "topology": wish}]
        return told(
            {"type": "workload.submitted", "id": f"w{next(numbers)}", "queue": "q", "podSets": sets}
        )

    def window(seconds: float) -> float:
        cpu, _, placements = rig.churn(seconds, submission)
        return cpu / placements

    rig.fill(map(node, range(nodes)))
    gangs = 0.8 * 8 * nodes * len(_GANGS) / sum([pods * gpus for pods, gpus in _GANGS])
    rig.fill(submission() for _ in range(round(gangs)))
    return window


def users(bench: Bench) -> Iterator[Figure]:
    bench.note("CPU time for each event in one queue, by its users, with 30,000 waiting.")
    sizes = bench.size(100, 5), bench.size(10_000, 20)
    for title, (cores, policy) in _USER_POLICIES.items():
        build = partial(_shared_among, bench.size(cores, 8), bench.size(30_000, 100), policy)
        yield from compare(bench, title, sizes, build, 2)


def _shared_among(cores: int, waiting: int, policy: Document, users: int) -> Window:
    spec = queue(None, {"cpu": cores}) | policy | {"defaultRuntimeSeconds": 3600}
    rig, numbers = Rig({"queues": {"q": spec}, "settings": {"usage": {}}}), count()

    def submission(_: str = "") -> Event:
        user, requests = f"u{rig.random.randrange(users)}", rig.random.choice(_SIZES)
        return Submitted(id=f"w{next(numbers)}", queue="q", user=user, requests=requests)

    def window(seconds: float) -> float:
        cpu, events, _ = rig.churn(seconds, submission)
        return cpu / events

    rig.fill(submission() for _ in range(cores * 3 // 7 + waiting))
    return window
