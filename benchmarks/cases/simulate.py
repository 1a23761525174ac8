"""`berth simulate` on a real log, from the command's start to its exit."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

import orjson

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.traffic import queue
from tests.support.processes import Berth

_LOG = "KTH-SP2-1996-2.1-cln.swf.gz"
_JOBS = 28_467
_MEAN_WAIT_SECONDS = 6837
_EASY = {"queues": {"default": queue(None, {"cpu": 100})}, "settings": {"reserveAfterSeconds": 0}}


def kth(bench: Bench) -> Iterator[Figure]:
    folder = os.environ.get("BERTH_TEST_DATA")
    if not folder:
        bench.note(f"Skipped: set BERTH_TEST_DATA to a folder with {_LOG}.")
        return
    config = bench.new_directory() / "easy.json"
    config.write_bytes(orjson.dumps(_EASY))
    command = Berth.command("simulate", Path(folder, _LOG), "--config", config, "--json")
    for _ in range(bench.runs):
        began, cpu = monotonic(), _children_cpu_seconds()
        result = subprocess.run(command, capture_output=True, text=True)
        seconds, cpu = monotonic() - began, _children_cpu_seconds() - cpu
        require(result.returncode == 0, result.stderr)
        pool = orjson.loads(result.stdout)["pool"]
        found = pool["outcomes"], pool["timeToAdmissionMs"]["mean"] // 1000
        require(found == ({"Succeeded": _JOBS}, _MEAN_WAIT_SECONDS), f"it ended with {found}")
        yield Figure("wall time", seconds, "s")
        yield Figure("CPU time", cpu, "s")


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
