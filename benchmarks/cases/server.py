"""What a user waits for at the server of a large pool, and what a command through it needs."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from random import Random
from statistics import median
from typing import Any
from urllib.parse import urlencode

import psutil

from benchmarks.audit import require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.large_pool import BIG_QUEUE, NODES, USERS, Backlog, make_large_pool
from benchmarks.pool import MIB, Pool, empty_pool
from benchmarks.traffic import QUEUES
from tests.support.pools import start_service, write_topics
from tests.support.processes import Berth, wait_until
from tests.support.server import send

_ANSWER, _CHANGE, _COMMAND_MEMORY = at_most(100), at_most(2000), at_most(60)
_SAMPLES = 10
# It keeps the requests within a user's rate.
_PAUSE_SECONDS = 0.01
_ALL_STATES = ["waiting", "admitted", "running", "evicting", "finished"]
# A child's peak memory starts at its parent's, so a small process stands in between.
_MEASURED = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def server(bench: Bench) -> Iterator[Figure]:
    finished, backlog = bench.size(1_000_000, 1000), Backlog.of(bench.size(200_000, 200))
    bench.note(
        f"{finished:,} finished and {sum(backlog):,} waiting: {backlog.unlike:,} all unlike in one "
        f"queue, {backlog.alike:,} in {QUEUES:,} queues, an array of {backlog.tasks:,} and a chain "
        f"of {backlog.chained:,}. The last tenth of the finished ran on nodes. "
        "Times are whole requests over TCP with a token, on Kafka."
    )
    for _ in range(bench.runs):
        with empty_pool(bench, bench.kafka_bus()) as pool:
            make_large_pool(pool.bus, finished, backlog)
            pool.start("scheduler")
            front = _Front(pool, str(bench.new_directory() / "history.db"), finished, backlog)
            yield from front.start("with no index")
            front.process.stop()
            yield from front.start("with its index")
            yield from front.explanations()
            yield from front.listings()
            yield from front.changes()
            yield from front.commands()
            memory = psutil.Process(front.process.pid).memory_info().rss
            yield Figure("the server's memory", memory / MIB, "MiB")


class _Front:
    process: Any

    def __init__(self, pool: Pool, index: str, finished: int, backlog: Backlog) -> None:
        self._pool, self._index, self._finished, self._backlog = pool, index, finished, backlog
        self._pick = Random(1).randrange
        made = pool.commands.run("token", "create", "operator", bus=pool.bus)
        self._token = made.stdout.strip()
        self._milliseconds: list[float] = []

    def start(self, how: str) -> Iterator[Figure]:
        began, pool = time.monotonic(), self._pool
        self.process = start_service(
            pool.commands, "server", "--history", self._index, bus=pool.bus
        )
        require(self._get("/pool")["pending"] == sum(self._backlog), "the backlog is miscounted")
        yield Figure(f"start {how}: until it answers", time.monotonic() - began, "s")
        last = f"done-{self._finished - 1}"
        wait_until(
            lambda: (
                not self._get("/outline")["warnings"]
                and self._get("/workloads", state="finished", prefix=last)["items"]
            ),
            1800,
            "the history",
            0.5,
        )
        yield Figure(f"start {how}: until it has the history", time.monotonic() - began, "s")

    def explanations(self) -> Iterator[Figure]:
        backlog, pick = self._backlog, self._pick
        for kind, count in (
            ("unlike", backlog.unlike),
            ("alike", backlog.alike),
            ("sweep", backlog.tasks),
            ("chain", backlog.chained),
            ("runs", QUEUES),
            ("done", self._finished),
        ):
            self._milliseconds.clear()
            for id in [f"{kind}-{pick(1, count)}" for _ in range(_SAMPLES)]:
                require(self._get(f"/workloads/{id}")["id"] == id, f"{id} was not explained")
            yield from self._figures(f"explain {kind}-N")
        for _ in range(_SAMPLES):
            self._call("GET", f"/workloads/unlkie-{pick(backlog.unlike)}", status=404)
        yield from self._figures("explain a mistyped id")

    def listings(self) -> Iterator[Figure]:
        backlog, pick, hour_ago = self._backlog, self._pick, int(time.time() - 3600) * 1000

        def workloads(**query: object) -> object:
            return self._get("/workloads", **query)

        def find(id: str) -> None:
            pages = self._pages(state=_ALL_STATES, search=id, fold="true")
            require(any(row["id"] == id for page in pages for row in page), f"{id} was not found")

        def user() -> str:
            return f"user{pick(USERS)}"

        kinds: dict[str, Callable[[], object]] = {
            "overview": lambda: self._get("/pool"),
            "queue tree": lambda: self._get("/queue-tree", toggle=f"c{pick(100)}"),
            "queues": lambda: self._get("/queues", limit=500),
            "nodes": lambda: self._get("/nodes", limit=500),
            "live, folded": lambda: workloads(state="waiting", fold="true"),
            "live, 500 unlike": lambda: workloads(queue=BIG_QUEUE, state="waiting", limit=500),
            "live, an array's tasks": lambda: workloads(array="sweep", limit=500),
            "live, by user": lambda: workloads(user=user()),
            "live, by node": lambda: workloads(node=f"node-{pick(NODES)}"),
            "live, by a reason that none has": lambda: workloads(reason="NoNodeFits"),
            "live, searched": lambda: find(f"unlike-{pick(backlog.unlike)}"),
            "finished": lambda: workloads(state="finished", limit=500),
            "finished, failed by user": lambda: workloads(state="failed", user="user50"),
            "finished, by time": lambda: workloads(state="finished", until=hour_ago + 900_000),
            "finished, searched": lambda: find(f"done-{pick(self._finished // 2, self._finished)}"),
            "the recorder's, deep": lambda: self._get(
                "/api/workloads", offset=pick(backlog.unlike)
            ),
        }
        for name, ask in kinds.items():
            for _ in range(_SAMPLES):
                ask()
            yield from self._figures(f"page: {name}")
        listed = sum(map(len, self._pages(state="waiting", limit=500)))
        require(listed == sum(backlog), f"{listed:,} of {sum(backlog):,} were listed")
        yield from self._figures("page: each of all that wait")

    def changes(self) -> Iterator[Figure]:
        for n in range(_SAMPLES):
            self._call("DELETE", f"/workloads/unlike-{n}")
        yield from self._figures("cancel, until the scheduler's answer")
        delays = []
        for n in range(_SAMPLES, 2 * _SAMPLES):
            id = f"unlike-{n}"
            write_topics(self._pool.bus, workloads=[(id, {"type": "workload.cancelled", "id": id})])
            began, pending = time.monotonic(), sum(self._backlog) - n - 1
            wait_until(lambda left=pending: self._get("/pool")["pending"] == left, interval=0)
            shown = self._get("/workloads", state="cancelled", limit=1)["items"]
            require(shown[0]["id"] == id, f"{id} is not the last to be cancelled")
            delays.append(1000 * (time.monotonic() - began))
        yield Figure("a change on the bus shows: median", median(delays), "ms", _CHANGE)
        yield Figure("a change on the bus shows: worst", max(delays), "ms", _CHANGE)

    def commands(self) -> Iterator[Figure]:
        env = {"BERTH_SERVER": self.process.url, "BERTH_TOKEN": self._token}
        last = f"unlike-{self._backlog.unlike - 1}"
        for arguments in ("why", last), ("queues",), ("cancel", last), ("workloads", "--tasks"):
            began = time.monotonic()
            result = subprocess.run(
                [sys.executable, "-S", "-c", _MEASURED, *Berth.command(*arguments)],
                env=Berth.environment(env=env | {"PYTHONUNBUFFERED": ""}),
                capture_output=True,
                text=True,
            )
            require(result.returncode == 0 and result.stdout, result.stderr)
            name, peak = f"berth {arguments[0]}", int(result.stderr.split()[-1]) / 1024
            yield Figure(f"{name}: time", time.monotonic() - began, "s")
            yield Figure(f"{name}: peak memory", peak, "MiB", _COMMAND_MEMORY)

    def _figures(self, name: str) -> Iterator[Figure]:
        """Of the requests since the last figures."""
        taken, self._milliseconds = self._milliseconds, []
        yield Figure(f"{name}: median", median(taken), "ms", _ANSWER)
        yield Figure(f"{name}: worst", max(taken), "ms", _ANSWER)

    def _pages(self, **query: object) -> Iterator[list[Any]]:
        while True:
            yield (page := self._get("/workloads", **query))["items"]
            if "next" not in page:
                return
            query["cursor"] = page["next"]

    def _get(self, path: str, **query: object) -> Any:
        return self._call("GET", f"{path}?{urlencode(query, doseq=True)}")

    def _call(self, method: str, path: str, status: int = 200) -> Any:
        time.sleep(_PAUSE_SECONDS)
        gc.disable()  # This process's own pauses are not the server's.
        began = time.monotonic()
        reply = send(self.process.url, method, path, token=self._token)
        self._milliseconds.append(1000 * (time.monotonic() - began))
        gc.enable()
        require(reply.status == status, f"{method} {path}: {reply.status} {reply.data[:200]!r}")
        return reply.json
