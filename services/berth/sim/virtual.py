"""A script played on the engine in virtual time, and the folder that records it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from berth.engine import Engine
from berth.importers.traces.source import Source
from berth.model.config import Config
from berth.model.decisions import Decision
from berth.model.events import Event, Submission, Tick
from berth.sim.downstream import Downstream
from berth.sim.script import Arrival, script_of
from berth.summary.report import Report
from berth.summary.run import Run
from berth.wire.codec import encode

EVENTS_FILE = "events.jsonl"
DECISIONS_FILE = "decisions.jsonl"


class Played(NamedTuple):
    """A run's figures, and the engine as the run left it."""

    run: Run
    engine: Engine


def play(
    script: Iterable[Arrival],
    engine: Engine,
    downstream: Downstream,
    record: Callable[[Sequence[Event]], None] | None = None,
) -> Iterator[list[Decision]]:
    """Each step's decisions, until no event or timer is left.

    At one instant, ends come first, then arrivals, then the decisions. What answers those
    decisions at once is a further step at the same instant. `record` gets the events in a form
    from which `berth decide` takes the same steps.
    """
    arrivals = iter(script)
    arrival = next(arrivals, None)
    previous = -1
    while True:
        times = (arrival.time if arrival else None, downstream.next_time(), engine.next_deadline())
        now = min((time for time in times if time is not None), default=None)
        if now is None or (arrival is None and not downstream):
            return
        now = max(now, previous, engine.now)
        events: list[Event] = []
        for report in downstream.take_due(now):
            report.time = now
            events.append(report)
        while arrival and arrival.time <= now:
            if arrival.behaviour and isinstance(arrival.event, Submission):
                downstream.expect(arrival.event.id, arrival.behaviour)
            events.append(arrival.event)
            arrival = next(arrivals, None)
        if record and events:
            record([Tick(time=now, decide=True), *events] if now == previous else events)
        decisions = engine.advance(events, now)
        if record and decisions and not events:
            record([Tick(time=now)])
        downstream.react(decisions, now)
        previous = now
        yield decisions


def simulate(
    source: Source,
    config: Config,
    out: Path | None,
    *,
    title: str,
    notes: Sequence[str] = (),
    is_compared: bool = False,
    on_progress: Callable[[int], None] = lambda _: None,
) -> Played:
    """Play a source. With `out`, write the report, the events and the decisions there."""
    report = Report(out, title=title, notes=notes, is_compared=is_compared)
    engine, downstream = Engine(), Downstream()
    with ExitStack() as stack:

        def writer(name: str) -> Callable[[Sequence[object]], None] | None:
            if out is None:
                return None
            file = stack.enter_context((out / name).open("wb"))
            return lambda messages: file.writelines(encode(each) + b"\n" for each in messages)

        write_decisions = writer(DECISIONS_FILE)
        for decisions in play(script_of(source, config), engine, downstream, writer(EVENTS_FILE)):
            if decisions:
                report.add(decisions)
                if write_decisions:
                    write_decisions(decisions)
                on_progress(downstream.finished)
    return Played(report.finish(), engine)
