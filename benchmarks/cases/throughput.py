"""Sustained lifecycles a second: the floor, Berth on Kafka, and Berth on the embedded log."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_least
from benchmarks.pool import running_pool
from benchmarks.sustained import sustain, sustain_floor


def throughput(bench: Bench) -> Iterator[Figure]:
    for _ in range(bench.runs):
        floor = sustain_floor(bench)
        with running_pool(bench) as pool:
            kafka = sustain(bench, pool)
        with running_pool(bench, bench.embedded_bus()) as pool:
            embedded = sustain(bench, pool)

        yield Figure("floor", floor.per_second, "/s")
        yield Figure("Kafka", kafka.per_second, "/s")
        yield Figure("embedded", embedded.per_second, "/s")
        yield Figure("Kafka / floor", kafka.per_second / floor.per_second, "x", at_least(0.33))
        yield Figure("embedded / Kafka", embedded.per_second / kafka.per_second, "x", at_least(0.5))
        for name, run in ("floor", floor), ("Kafka", kafka), ("embedded", embedded):
            for process, microseconds in run.microseconds.items():
                yield Figure(f"{name}: {process}'s CPU a lifecycle", microseconds, "µs")
            if run is not floor:
                yield Figure(f"{name}: recorder's last commit after", run.recorder_lag, "s")
