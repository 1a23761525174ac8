"""How long `sbatch` and `squeue` take to answer, against an interpreter that imports asyncio."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from time import monotonic

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.pool import empty_pool
from tests.slurm.cluster import Cluster

_WAITING = 20
_COMMANDS = {
    "sbatch": ["sbatch", "--hold", "--mem=1G", "--time=10", "--wrap", "true"],
    # These options make it look at the queues and the nodes first.
    "sbatch -A -n": ["sbatch", "--hold", "--account=main", "--ntasks=4", "--wrap", "true"],
    "squeue": ["squeue"],
}


def slurm(bench: Bench) -> Iterator[Figure]:
    with ExitStack() as stack:
        embedded, kafka = (
            Cluster(
                stack.enter_context(empty_pool(bench, bus)).commands, bus, bench.new_directory()
            )
            for bus in (bench.embedded_bus(), bench.kafka_bus())
        )
        ways = {"embedded": embedded.env, "server": kafka.through_server(), "Kafka": kafka.env}
        for env in ways.values():
            for _ in range(_WAITING):
                _run(_COMMANDS["sbatch"], env)
            _run(_COMMANDS["squeue"], env)  # It compiles the modules.
        for _ in range(bench.runs):
            bare = _run([sys.executable, "-c", "import asyncio"], embedded.env)[0]
            yield Figure("python -c 'import asyncio'", bare, "ms")
            for way, env in ways.items():
                shown = {}
                for name, command in _COMMANDS.items():
                    taken, shown[name] = _run(command, env)
                    yield Figure(f"{name}, {way}", taken, "ms")
                    yield Figure(f"{name}, {way}: ratio", taken / bare, "x", at_most(4))
                require(shown["sbatch"].split()[-1] in shown["squeue"], "the job is not listed")


def _run(command: list[str], env: dict[str, str]) -> tuple[float, str]:
    began = monotonic()
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    require(result.returncode == 0, result.stderr)
    return 1000 * (monotonic() - began), result.stdout
