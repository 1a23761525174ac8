"""An engine that is stepped as the scheduler does it, with each step timed and audited."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import process_time

import orjson

from benchmarks.audit import Audit
from benchmarks.figures import at_most
from benchmarks.traffic import Document
from berth.engine import Engine
from berth.model.decisions import Admitted, Finished, Requeued
from berth.runtime.collector import YoungCollector, collect_less_often
from berth.scheduler.settings import SchedulerSettings
from berth.scheduler.step_size import step_bytes
from berth.wire.codec import encode
from berth.wire.events import decode_event

LONGEST_STEP = at_most(250)
# As much as the scheduler reads for one step.
_STEP_EVENTS = SchedulerSettings().step_records


class Stepper:
    def __init__(self) -> None:
        # Of CPU time.
        self.seconds = self.longest = 0.0
        self.events = 0
        self.engine = Engine(())
        self.audit = Audit()
        # Attempts by id.
        self.running: dict[str, int] = {}
        self._collector = YoungCollector()

    def configure(self, event: Document) -> None:
        """It is not timed."""
        before = self.seconds, self.longest
        self.step([orjson.dumps(event)], 0)
        self.seconds, self.longest = before

    def send(self, events: Iterable[Document], now: int = 0) -> None:
        batch, size, most = [], 0, step_bytes(self.engine.config)
        for line in map(orjson.dumps, events):
            batch.append(line)
            if (size := size + len(line)) > most or len(batch) == _STEP_EVENTS:
                self.step(batch, now)
                batch, size = [], 0
        self.step(batch, now)
        self.settle(now)

    def settle(self, until: int = 0) -> None:
        while (deadline := self.engine.next_deadline()) is not None and deadline <= until:
            self.step([], deadline)

    def step(self, lines: list[bytes], now: int) -> None:
        events, began = list(map(decode_event, lines)), process_time()
        decisions = self.engine.step(events, now)
        encode(self.engine.changes())
        self.engine.take_tally()
        self._collector.note_work(process_time() - began)
        seconds = process_time() - began
        self.seconds, self.longest = self.seconds + seconds, max(self.longest, seconds)
        self.events += len(events)
        self.audit.add_decisions(map(encode, decisions))
        for decision in decisions:
            if isinstance(decision, Admitted):
                self.running[decision.id] = decision.attempt
            elif isinstance(decision, Finished | Requeued):
                self.running.pop(decision.id, None)


@contextmanager
def collecting_as_the_scheduler() -> Iterator[None]:
    thresholds = gc.get_threshold()
    collect_less_often()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.collect()
