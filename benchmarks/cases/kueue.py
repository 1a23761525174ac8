"""The two scenarios of Kueue's performance test, live and in virtual time."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import orjson
import yaml

from benchmarks.audit import Audit, audit_pool, require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, Target, at_most
from benchmarks.pool import MIB, running_pool
from benchmarks.traffic import Document
from berth.sim.virtual import DECISIONS_FILE
from tests.support.processes import Berth

# Name, priority and cores.
_CLASSES = (("small", 50, 1), ("medium", 100, 5), ("large", 200, 20))
_TIMEOUT_SECONDS = 600


class Scenario(NamedTuple):
    cohorts: int
    queues_a_cohort: int
    # For each class: how many a queue gets, the milliseconds between them, and each one's run.
    arrivals: tuple[tuple[int, int, int], ...]

    def scaled(self, bench: Bench) -> "Scenario":
        arrivals = tuple((bench.size(count), gap, run) for count, gap, run in self.arrivals)
        return Scenario(bench.size(self.cohorts), self.queues_a_cohort, arrivals)

    @property
    def workloads(self) -> int:
        return self.cohorts * self.queues_a_cohort * sum(count for count, _, _ in self.arrivals)

    def generator(self) -> Document:
        sets = [
            {
                "count": count,
                "creationIntervalMs": gap,
                "workloads": [
                    {"className": name, "runtimeMs": run, "priority": priority, "request": cores}
                ],
            }
            for (name, priority, cores), (count, gap, run) in zip(
                _CLASSES, self.arrivals, strict=True
            )
        ]
        queues = {
            "className": "cq",
            "count": self.queues_a_cohort,
            "nominalQuota": 20,
            "borrowingLimit": 100,
            "reclaimWithinCohort": "Any",
            "withinClusterQueue": "LowerPriority",
            "workloadsSets": sets,
        }
        return {"cohorts": [{"className": "cohort", "count": self.cohorts, "queuesSets": [queues]}]}


BASELINE = Scenario(5, 6, ((350, 100, 200), (100, 500, 500), (50, 1200, 1000)))
LARGE = Scenario(10, 100, ((35, 60, 150), (11, 300, 350), (4, 700, 700)))


def baseline(bench: Bench) -> Iterator[Figure]:
    return _measure(bench, BASELINE.scaled(bench), at_most(1.15), None)


def large(bench: Bench) -> Iterator[Figure]:
    return _measure(bench, LARGE.scaled(bench), at_most(3.1), at_most(15))


def _measure(
    bench: Bench, scenario: Scenario, ratio: Target, wall: Target | None
) -> Iterator[Figure]:
    directory = bench.new_directory()
    source = directory / "generator.yaml"
    source.write_text(yaml.safe_dump(scenario.generator()))
    Berth(directory).run("simulate", source, "--out", directory, timeout=_TIMEOUT_SECONDS)
    audit = Audit()
    audit.add_decisions((directory / DECISIONS_FILE).read_bytes().splitlines())
    audit.expect_all_succeeded(scenario.workloads)
    summary = _summary(directory)
    makespan = (summary["time"] - summary["pool"]["firstEventTime"]) / 1000
    yield Figure("virtual: makespan", makespan, "s")
    yield from _outcome("virtual", summary)

    for _ in range(bench.runs):
        out = bench.new_directory()
        with running_pool(bench) as pool:
            load = pool.commands.start(
                "load", source, "--out", out, "--timeout", _TIMEOUT_SECONDS, bus=pool.bus
            )
            peak = 0
            while load.poll() is None:
                peak = max(peak, pool.rss("scheduler"))
                time.sleep(0.1)
            require(load.returncode == 0, f"berth load failed:\n{load.output()}")
            cpu = pool.cpu_seconds()["scheduler"]
            audit_pool(pool.bus).expect_all_succeeded(scenario.workloads)
        seconds = float(re.findall(r"finished in ([\d.]+) s", load.output())[-1])
        yield Figure("live: wall time", seconds, "s", wall)
        yield Figure("live / virtual", seconds / makespan, "x", ratio)
        yield Figure("live: workloads", scenario.workloads / seconds, "/s")
        yield from _outcome("live", _summary(out))
        yield Figure("scheduler: CPU time since its start", cpu, "s")
        yield Figure("scheduler: CPU a workload", 1000 * cpu / scenario.workloads, "ms")
        yield Figure("scheduler: peak memory", peak / MIB, "MiB")


def _summary(directory: Path) -> Document:
    return dict(orjson.loads((directory / "summary.json").read_bytes()))


def _outcome(clock: str, summary: Document) -> Iterator[Figure]:
    for name, _, _ in reversed(_CLASSES):
        mean = summary["classes"][name]["timeToAdmissionMs"]["mean"]
        yield Figure(f"{clock}: mean time to admission, {name}", mean / 1000, "s")
    yield Figure(f"{clock}: evictions", summary["pool"]["totalEvictions"], "")
