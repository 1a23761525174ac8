"""What a pool's or a folder's history would have been under other configs. It only reads."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from copy import copy
from pathlib import Path

from msgspec.structs import replace

from berth.client.decisions.reading import follow_decisions
from berth.engine import Engine
from berth.log.base import Log
from berth.model.config import Config
from berth.model.decisions import AnyDecision, Finished, Rejected
from berth.model.errors import BerthError
from berth.model.events import ClockStepped, Event, NodeCordoned, Submitted
from berth.model.state import Facts
from berth.model.text import counted
from berth.sim import folder as folders
from berth.sim.downstream import Downstream
from berth.sim.history import History
from berth.sim.script import Arrival, config_arrival
from berth.sim.virtual import Played, play
from berth.store.journal import Snapshot, Step, read_journal
from berth.summary.report import Report
from berth.wire.codec import decoder, encode

_PLANNED_TIMES: dict[type, tuple[str, ...]] = {
    Submitted: ("not_before_time",),
    NodeCordoned: ("start_time", "end_time"),
}


class Recording:
    """A history, the state that it starts from, and the report, in `out`, of what happened."""

    def __init__(self, out: Path | None, title: str, parts: Sequence[Facts] = ()) -> None:
        self.history = History()
        # Kept as bytes, since each engine that is made from them needs objects of its own.
        self._parts = [encode(part) for part in parts]
        self._is_live = bool(parts)
        engine = self._engine()
        self.start_seq = engine.seq
        # The history keeps to the clock as it was at the start, whatever steps that took later.
        self._first_offset = parts[0].counters.clock_offset if parts else 0
        self._stepped = 0
        self.report = Report(out, title=title, assumed=engine.config, is_compared=True)
        if engine.config:
            self.history.config_time = engine.now
            self.history.set_node_timeout(engine.config.settings.node_timeout_seconds)
        self._inherited = [(each, self.history.inherit(each)) for each in engine.view.workloads()]
        self.history.inherit_nodes(engine.view.nodes(), engine.now)
        self._pass_on(self.report)

    @property
    def cut_off(self) -> int | None:
        """The steady time at which the record ends, if work was in flight then.

        A simulation ends only once what waits can never start.
        """
        history = self.history
        in_flight = history.has_open_work() if self._is_live else history.has_work_in_flight()
        return history.end - self._first_offset if in_flight else None

    def _pass_on(self, report: Report) -> None:
        if report.results:
            for each, _ in self._inherited:
                admitted = None if each.state == "waiting" else each.since - self._first_offset
                report.results.inherit(each.id, each.queue, each.class_, each.user, admitted)

    def _engine(self) -> Engine:
        return Engine(map(decoder(Facts), self._parts)) if self._parts else Engine()

    def time_of(self, decision: AnyDecision) -> int:
        return decision.time - decision.clock_offset + self._first_offset

    def undo_clock_steps(self, step: Step) -> None:
        self._stepped += sum(each.millis for each in step.events if isinstance(each, ClockStepped))
        step.now -= self._stepped
        for event in step.events if self._stepped else ():
            for name in "time", *_PLANNED_TIMES.get(type(event), ()):
                if (time := getattr(event, name)) is not None:
                    setattr(event, name, time - self._stepped)

    def take_before(self, time: int, decisions: deque[AnyDecision]) -> Iterator[AnyDecision]:
        while decisions and self.time_of(decisions[0]) < time:
            yield decisions.popleft()

    def add(self, events: Iterable[Event], now: int, decisions: Iterable[AnyDecision]) -> None:
        """One step: `decisions` are those taken before `now`, and not yet added."""
        decisions = list(decisions)
        self.report.add(decisions)
        for decision in decisions:
            self.history.add_decision(replace(decision, time=self.time_of(decision)))
        self.history.add_events(events, now)

    def close(self, last_decisions: Iterable[AnyDecision]) -> None:
        self.add((), self.history.end, last_decisions)
        if self.history.config_time is None and not self.history.arrivals:
            raise BerthError("the history is empty: there is nothing to try a config on")
        self.history.close()
        if self._inherited:
            self.history.assumptions.append(
                f"The journal begins with {counted(len(self._inherited), 'workload')} under way. "
                "They start from where they stood, and their waits are in neither run's figures."
            )

    def try_config(
        self, config: Config, report: Report, on_progress: Callable[[int], None]
    ) -> Played:
        history, engine, downstream = self.history, self._engine(), Downstream()
        for workload, behaviour in self._inherited:
            attempt = workload.attempt if workload.state in ("admitted", "running") else 0
            downstream.take_over(workload.id, behaviour, attempt, workload.since)
        self._pass_on(report)
        # With work in flight, nothing is known past the end. Go only as far as is needed to see
        # the work finish that did finish.
        awaited = None if self.cut_off is None else set(history.ended)
        for decisions in play(self._script(config, on_progress), engine, downstream):
            if awaited is not None:
                if engine.now > history.end and not awaited:
                    break
                awaited -= {d.id for d in decisions if isinstance(d, Finished | Rejected)}
            report.add(decisions)
            if self._is_live:
                engine.changes()  # Both would grow if nobody took them.
                engine.take_tally()
        return Played(report.finish(), engine)

    def _script(self, config: Config, on_progress: Callable[[int], None]) -> Iterator[Arrival]:
        arrivals, time = self.history.arrivals, self.history.config_time
        time = arrivals[0].time if time is None else time
        before = bisect_left(arrivals, time, key=lambda arrival: arrival.time)
        for done, arrival in enumerate(
            [*arrivals[:before], config_arrival(config, time), *arrivals[before:]]
        ):
            on_progress(done)
            event = copy(arrival.event)
            event.request_id = None  # Nobody is there to take an answer.
            yield arrival._replace(event=event)


def read_folder(folder: Path, out: Path | None, title: str) -> Recording:
    recording = Recording(out, title)
    decisions = folders.read_decisions(folder)
    ahead: deque[AnyDecision] = deque()
    for now, events in folders.read_steps(folder):
        while (not ahead or ahead[-1].time < now) and (decision := next(decisions, None)):
            ahead.append(decision)
        recording.add(events, now, recording.take_before(now, ahead))
    recording.close([*ahead, *decisions])
    return recording


async def read_pool(log: Log, out: Path | None, title: str) -> Recording:
    """From the journal's oldest snapshot to the present. A scheduler may be running."""
    async with aclosing(read_journal(log)) as journal:
        snapshot = await anext(journal, None)
        if not isinstance(snapshot, Snapshot):
            raise BerthError(
                f"the pool {log.pool} has no history to replay: "
                "no scheduler has run in it, or its journal has expired"
            )
        recording = Recording(out, title, snapshot.parts)
        ahead: deque[AnyDecision] = deque()
        async with aclosing(follow_decisions(log, recording.start_seq + 1, follow=False)) as source:
            async for step in journal:
                if isinstance(step, Snapshot):
                    continue
                recording.undo_clock_steps(step)
                while (not ahead or recording.time_of(ahead[-1]) <= step.now) and (
                    batch := await anext(source, None)
                ):
                    ahead += batch
                recording.add(step.events, step.now, recording.take_before(step.now, ahead))
    # Any later decisions belong to steps that were written while the journal was being read.
    recording.close(recording.take_before(recording.history.end + 1, ahead))
    return recording
