"""What the costliest legal inputs cost the engine, in all and in their longest step."""

import math
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.hard_pools import HardPool, Traits, describe, draw_traits
from benchmarks.stepper import LONGEST_STEP, Stepper, collecting_as_the_scheduler

_PAST_THE_HOLD = 400_000

_CROWD = {"queues": 200, "tree": "nested", "fair": True}
_FLEET = {"placement": "Pack", "memory": "own", "limits": "few"}
KINDS: dict[str, Traits] = {
    "nested fair reclaim": _CROWD | {"preempt": "both", "priorities": 3},
    "unlike work behind a hold": {"memory": "own", "limits": "own"},
    "a full fleet with gangs": _FLEET | {"pods": "gangs"},
    "gangs that just fail": {
        "placement": "Pack",
        "tree": "none",
        "pods": "hair",
        "uniform": "host",
    },
    "vast gangs, spread": {"placement": "Spread", "tree": "none", "pods": "vast"},
    "a toleration each": _FLEET | {"constraints": "toleration"},
    "an affinity each": _FLEET | {"constraints": "affinity"},
    "a priority each": {"preempt": "within", "priorities": 1_000_000, "grace": 30},
    "no two nodes alike": _FLEET | {"nodes": "unlike"},
    "nodes that come and go": _FLEET | {"queues": 30, "pods": "gangs", "nodes": "flapping"},
    "preemption on nodes": _CROWD | _FLEET | {"preempt": "both", "priorities": 3, "pods": "gangs"},
    "gangs in racks": _FLEET | {"pods": "gangs", "topology": "patient", "limits": "none"},
    "preemption in racks": _FLEET
    | {"preempt": "within", "priorities": 3, "pods": "gangs", "topology": "rack"},
    "work that keeps failing": _FLEET | {"queues": 30, "failing": True},
    "pod sets in several flavors": _FLEET | {"flavors": 4, "pods": "unlike"},
    "long lines in a deep tree": {
        "placement": "None",
        "tree": "nested",
        "flavors": 4,
        "memory": "own",
        "priorities": 1000,
        "pods": "gangs",
    },
    "one crowded queue": _FLEET | {"crowded": True, "pods": "too large"},
}


class Size(NamedTuple):
    nodes: int
    running_a_node: int
    waiting: int
    # How many times one workload ends and another comes.
    turns: int
    # The CPU seconds after which a part of a run is stopped.
    patience: float


class _OutOfPatience(Exception):
    pass


class _Run(Stepper):
    def __init__(self, pool: HardPool, size: Size) -> None:
        super().__init__()
        self.pool, self.size = pool, size
        self._stop_at = math.inf

    def play(self) -> Iterator[str]:
        """Yields the parts that were stopped."""
        pool, size = self.pool, self.size
        self.configure(pool.config(paused=False))
        self.send(map(pool.node, range(size.nodes)), 0)
        running = size.nodes * size.running_a_node
        self.send((pool.filler(size.running_a_node) for _ in range(running)), 0)
        # So the pool has its whole size before its costly rounds, however soon those are stopped.
        self.configure(pool.config(paused=True))
        self.send((pool.work() for _ in range(size.waiting)), 0)
        self.configure(pool.config(paused=False))
        for name, part in ("first round", self.settle), ("turns", self._take_turns):
            self._stop_at = self.seconds + size.patience
            try:
                part()
            except _OutOfPatience:
                yield name

    def _take_turns(self) -> None:
        pool = self.pool
        for turn in range(self.size.turns):
            events = [pool.work()]
            place = pool.random.randrange(max(1, len(self.running)))
            for name, attempt in islice(self.running.items(), place, place + 1):
                events.append({"type": "workload.completed", "id": name, "attempt": attempt})
                if pool.traits["failing"] and turn % 3:
                    events[-1]["outcome"] = "Failed"
            if pool.traits["nodes"] == "flapping" and turn % 10 == 0:
                events.append({"type": "node.cordoned", "node": "n0", "cordoned": turn % 20 == 0})
            now = _PAST_THE_HOLD + 1000 * turn
            self.send(events, now)
            self.settle(now + 999)

    def step(self, lines: list[bytes], now: int) -> None:
        super().step(lines, now)
        if self.seconds > self._stop_at:
            raise _OutOfPatience


def _play(bench: Bench, traits: Traits, size: Size) -> _Run:
    with collecting_as_the_scheduler():
        run = _Run(HardPool(traits, size.nodes), size)
        for part in run.play():
            bench.note(f"Stopped after {size.patience:g} s of its {part}: {describe(traits)}")
    return run


def _small(bench: Bench) -> Size:
    bench.note("500 full nodes, 2,000 waiting, and then 300 that end and come one by one.")
    bench.note("Cost is CPU time for each event, against that of one queue of like pods.")
    return Size(bench.size(500, 20), 4, bench.size(2000, 20), bench.size(300, 10), 5)


def _cost(run: _Run, plain: _Run) -> float:
    return (run.seconds / run.events) / (plain.seconds / plain.events)


def kinds(bench: Bench) -> Iterator[Figure]:
    size = _small(bench)
    for _ in range(bench.runs):
        plain = _play(bench, {}, size)
        yield Figure("plain: an event", 1e6 * plain.seconds / plain.events, "µs")
        for name, traits in KINDS.items():
            run = _play(bench, traits, size)
            yield Figure(f"{name}: cost", _cost(run, plain), "x")
            yield Figure(f"{name}: longest step", 1000 * run.longest, "ms", LONGEST_STEP)


def search(bench: Bench) -> Iterator[Figure]:
    """Each run has its own seed, so `--runs` widens the search."""
    size, found = _small(bench), []
    for seed in range(bench.runs):
        plain, random = _play(bench, {}, size), Random(seed)
        for traits in [draw_traits(random) for _ in range(bench.size(20, 2))]:
            run = _play(bench, traits, size)
            found.append((_cost(run, plain), 1000 * run.longest, describe(traits)))
            yield Figure("cost", found[-1][0], "x")
    yield Figure("longest step of all", max(each[1] for each in found), "ms", LONGEST_STEP)
    for cost, longest, text in [*sorted(found, reverse=True)[:3], max(found, key=lambda f: f[1])]:
        bench.note(f"{cost:.0f} x, {longest:.0f} ms: {text}")


def longest_step(bench: Bench) -> Iterator[Figure]:
    bench.note(
        "1,000 nodes, 1,000 queues, 16,000 running and 84,000 waiting. A config is left out."
    )
    size = Size(bench.size(1000, 20), 16, bench.size(84_000, 100), bench.size(100, 10), 10)
    for _ in range(bench.runs):
        for name, traits in [("plain", Traits()), *KINDS.items()]:
            run = _play(
                bench, {"placement": "Pack"} | traits | {"queues": bench.size(1000, 10)}, size
            )
            yield Figure(name, 1000 * run.longest, "ms", LONGEST_STEP)
