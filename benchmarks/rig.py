"""The engine in this process, served as the scheduler serves it, with a clock on its CPU time."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from random import Random
from time import process_time

import orjson

from benchmarks.audit import Audit, require
from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.traffic import Document
from berth.engine import Engine
from berth.model.decisions import Admitted, Decision
from berth.model.events import Completed, Event
from berth.runtime.collector import collect_less_often
from berth.wire.codec import encode
from berth.wire.events import decode_event

_STEP_MILLIS = 10
_FILL_EVENTS = 2000
_COMPLETIONS_A_STEP = 50
_WINDOW_SECONDS = 0.7

# Runs for about this many seconds, and returns the CPU seconds for each unit of work.
Window = Callable[[float], float]


class Rig:
    def __init__(self, config: Document, *, nodes: bool = False) -> None:
        self.audit = Audit(nodes=nodes)
        self.random = Random(1)
        self.cpu_seconds = 0.0
        self._engine = Engine(())
        self._running: list[Admitted] = []
        self._unaudited: list[bytes] = []
        self.fill([decode_event(orjson.dumps({"type": "config.applied", "config": config}))])
        self.audit.expect("config.accepted", 1)

    def step(self, events: Sequence[Event]) -> list[Decision]:
        engine, began = self._engine, process_time()
        decisions = engine.advance(events, engine.now + _STEP_MILLIS)
        encode(engine.changes())
        engine.take_tally()
        self.cpu_seconds += process_time() - began
        self._unaudited += map(encode, decisions)
        return decisions

    def check(self) -> None:
        self.audit.add_decisions(self._unaudited)
        self._unaudited.clear()

    def fill(self, events: Iterable[Event]) -> None:
        """Build the state to be measured. As in a recovery, the collector never sees it."""
        remaining = iter(events)
        gc.disable()
        try:
            while some := list(islice(remaining, _FILL_EVENTS)):
                self._running += [each for each in self.step(some) if type(each) is Admitted]
                self.check()
        finally:
            gc.freeze()
            gc.enable()

    def churn(self, seconds: float, successor: Callable[[str], Event]) -> tuple[float, int, int]:
        """End random workloads, and submit a `successor` to the queue of each.

        Returns the CPU seconds, the events and the admissions.
        """
        running, began = self._running, self.cpu_seconds
        ended = admitted = 0
        while self.cpu_seconds - began < seconds:
            events: list[Event] = []
            for _ in range(min(_COMPLETIONS_A_STEP, len(running))):
                place = self.random.randrange(len(running))
                running[place], running[-1] = running[-1], running[place]
                done = running.pop()
                events += Completed(done.id, done.attempt), successor(done.queue)
            started = [each for each in self.step(events) if type(each) is Admitted]
            running += started
            ended, admitted = ended + len(events) // 2, admitted + len(started)
        self.check()
        require(admitted > ended / 2, f"{ended:,} ended, but only {admitted:,} were admitted")
        return self.cpu_seconds - began, 2 * ended, admitted


def compare(
    bench: Bench, title: str, sizes: Sequence[int], build: Callable[[int], Window], limit: float
) -> Iterator[Figure]:
    """The cost at a large size against a small one. Each is built once, and they take turns."""
    thresholds = gc.get_threshold()
    collect_less_often()
    try:
        windows = [build(size) for size in sizes]
        seconds = bench.seconds(_WINDOW_SECONDS)
        for window in windows:
            window(seconds / 2)
        for _ in range(bench.runs):
            costs = [window(seconds) for window in windows]
            for size, cost in zip(sizes, costs, strict=True):
                yield Figure(f"{title}: {size:,}", 1e6 * cost, "µs")
            yield Figure(f"{title}: ratio", costs[-1] / costs[0], "x", at_most(limit))
    finally:
        windows = []
        gc.set_threshold(*thresholds)
        gc.unfreeze()
        gc.collect()
