"""Short commands from submission to result, two at a time: Berth, HyperQueue and no scheduler."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks import hyperqueue_peer
from benchmarks.audit import audit_pool, require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, Target, at_least, at_most
from benchmarks.pool import empty_pool
from berth import BlockingClient, Workload
from berth.log import Bus
from tests.support.pools import start_service
from tests.support.processes import ROOT, Berth

_JOBS = 500
_SINGLES = 11
_CORES = 2
_TRUE = ("/bin/true",)
_NAP_SECONDS = 0.1


class Peer(NamedTuple):
    # Runs a command so many times, with one CPU each, and returns how many succeeded.
    run: Callable[[Sequence[str], int], int]
    server: int | None = None


class Speed(NamedTuple):
    per_second: float
    one_job_ms: float
    cpu_ms: float

    def figures(
        self, name: str, one_job: Target | None = None, cpu: Target | None = None
    ) -> Iterator[Figure]:
        yield Figure(f"{name}: jobs", self.per_second, "/s")
        yield Figure(f"{name}: one job, submission to result", self.one_job_ms, "ms", one_job)
        yield Figure(f"{name}: CPU for each job", self.cpu_ms, "ms", cpu)


def short_jobs(bench: Bench) -> Iterator[Figure]:
    bench.note("CPU time is that of the client, the servers and the jobs together.")
    bench.note("HyperQueue keeps no journal and no output. Berth keeps both.")
    for _ in range(bench.runs):
        yield from _measure(bench, _no_scheduler()).figures("no scheduler")
        theirs = _measure(bench, _hyperqueue(bench))
        yield from theirs.figures("HyperQueue")
        ours = _measure(bench, _berth(bench, bench.embedded_bus()))
        yield from ours.figures("Berth", at_most(60), at_most(15))
        ratio = ours.per_second / theirs.per_second
        yield Figure("Berth / HyperQueue: jobs", ratio, "x", at_least(0.5))
        if os.geteuid() == 0:
            enforcing = _berth(bench, bench.embedded_bus(), "--enforce")
            yield from _measure(bench, enforcing).figures("Berth with --enforce")


def on_kafka(bench: Bench) -> Iterator[Figure]:
    bench.note("The broker's CPU time is left out.")
    for _ in range(bench.runs):
        yield from _measure(bench, _berth(bench, bench.kafka_bus())).figures("Berth on Kafka")


def _measure(bench: Bench, started: AbstractContextManager[Peer]) -> Speed:
    def seconds_for(count: int, command: Sequence[str] = _TRUE) -> float:
        began = time.perf_counter()
        succeeded = peer.run(command, count)
        require(succeeded == count, f"only {succeeded} of {count} jobs succeeded")
        return time.perf_counter() - began

    with started as peer:
        seconds_for(_CORES)
        naps = seconds_for(3 * _CORES, ("/bin/sleep", str(_NAP_SECONDS)))
        require(naps >= 3 * _NAP_SECONDS, f"more than {_CORES} jobs ran at once")
        singles = []
        for _ in range(bench.size(_SINGLES)):
            time.sleep(0.2)
            singles.append(seconds_for(1))
        jobs, before = bench.size(_JOBS, 10), _cpu_seconds(peer)
        seconds = seconds_for(jobs)
        cpu = _cpu_seconds(peer) - before
    return Speed(jobs / seconds, 1000 * median(singles), 1000 * cpu / jobs)


def _cpu_seconds(peer: Peer) -> float:
    """A process that has ended counts through the parent that has waited for it."""
    processes = [psutil.Process()]
    if peer.server:
        server = psutil.Process(peer.server)
        processes += [server, *server.children(recursive=True)]
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def _no_scheduler() -> Iterator[Peer]:
    with ThreadPoolExecutor(_CORES) as threads:
        yield Peer(lambda command, n: list(threads.map(subprocess.call, [command] * n)).count(0))


@contextmanager
def _hyperqueue(bench: Bench) -> Iterator[Peer]:
    commands, directory = Berth(bench.new_directory()), bench.new_directory()
    command = [sys.executable, "-m", hyperqueue_peer.__name__, directory, _CORES]
    server = commands.spawn(command, cwd=ROOT)
    try:
        server.wait_for("ready")
        yield Peer(hyperqueue_peer.connect(directory), server.pid)
    finally:
        commands.stop_all()


@contextmanager
def _berth(bench: Bench, bus: Bus, *options: str) -> Iterator[Peer]:
    ids: list[str] = []

    def run(command: Sequence[str], count: int) -> int:
        job: Workload = {"requests": {"cpu": 1}, "command": command}
        ids.extend(client.submit_many([job] * count))
        return sum(result.succeeded for result in client.wait_many(ids[-count:]))

    work = bench.new_directory()
    node = ("--work-dir", work, "--capacity", f"cpu={_CORES}", *options)
    with empty_pool(bench, bus) as pool, BlockingClient(bus.address, bus.pool) as client:
        yield Peer(run, start_service(pool.commands, "up", "--run", *node, bus=bus).pid)
        audit_pool(bus).expect_all_succeeded(len(ids))
        ran = len(list(work.glob("jobs/*/attempt-*/rank-0.log")))
        require(ran == len(ids), f"{len(ids)} jobs left {ran} logs")
