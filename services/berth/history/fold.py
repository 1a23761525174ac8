"""What some decisions change in the index. It reads no clock and no file."""

from collections.abc import Callable, Iterable
from typing import Any

from berth.history.entries import (
    REJECTED,
    UNKNOWN,
    End,
    Entry,
    Head,
    Prices,
    Run,
    Tasks,
    grant_of,
    prices_in,
)
from berth.model.decisions import (
    Admitted,
    AnyDecision,
    ArrayFinished,
    ArrayQueued,
    ConfigAccepted,
    Evicted,
    Finished,
    Queued,
    Rejected,
    Requeued,
    WorkloadDecision,
)

MINUTE = 60_000
# A workload's oldest attempts leave its record once it has more, or they name more nodes in all.
MAX_ATTEMPTS = 100
_MAX_NODES = 20_000


def ids_needed(decisions: Iterable[AnyDecision]) -> set[str]:
    """Those whose live entries a fold must have before it applies `decisions`."""
    ids = set()
    for decision in decisions:
        if isinstance(decision, WorkloadDecision):
            ids.add(decision.id)
            if type(decision) is Queued and decision.array:
                ids.add(decision.array)
    return ids


class Fold:
    """One transaction's changes. Work that begins and ends within it is written only once."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.live: dict[str, Entry] = {}
        self.ended: list[Entry] = []
        self.grants: dict[int, bytes] = {}
        # Attempts that let go: (number, queue, user, class, grant, start, end), in steady time.
        self.runs: list[tuple[int, str, str | None, str, int, int, int]] = []
        # By (queue, minute, grant): how many more hold it, and the signed sum of those times.
        self.usage: dict[tuple[str, int, int], list[int]] = {}
        # Of each config: its time, how many runs had ended by then, and its prices.
        self.prices: list[tuple[int, int, Prices]] = []
        self._offset = 0
        self._handlers: dict[type, Callable[[Any], None]] = {
            Queued: self._on_queued,
            Admitted: self._on_admitted,
            Evicted: self._on_evicted,
            Requeued: self._on_requeued,
            Finished: self._on_finished,
            Rejected: self._on_rejected,
            ArrayQueued: self._on_array_queued,
            ArrayFinished: self._on_array_finished,
            ConfigAccepted: self._on_config,
        }

    def apply(self, decision: AnyDecision, offset: int) -> None:
        head = self.head
        time = decision.time - decision.clock_offset + head.set_back
        if decision.seq != head.seq + 1:
            if decision.seq > head.seq:
                head.missed += decision.seq - head.seq - 1
            elif time <= head.time:
                return  # A repeat. With a later time, the pool has begun to count again.
        head.seq = decision.seq
        if time >= head.time:
            head.time = time
        else:
            head.set_back += head.time - time
        head.skew = decision.time - head.time
        if head.first_time is None:
            head.first_time = head.time
        self._offset = offset
        if handler := self._handlers.get(type(decision)):
            handler(decision)

    def _on_queued(self, decision: Queued) -> None:
        entry = self._begin(decision, decision.name, decision.user)
        entry.submitted_time, entry.priority = decision.submitted_time, decision.priority
        if decision.array is not None:
            entry.array, entry.index = decision.array, decision.index
            if array := self.live.get(decision.array):
                entry.array_seq = array.first_seq

    def _on_array_queued(self, decision: ArrayQueued) -> None:
        self._begin(decision, decision.name, decision.user).tasks = Tasks(decision.indexes)

    def _on_admitted(self, decision: Admitted) -> None:
        known = self.live.get(decision.id)
        if known and decision.attempt <= known.attempt:
            self._lose(known, decision)
        entry = self._described(decision)
        runs, time = entry.runs, self.head.time
        if runs:
            self._release(entry, decision.time)
            del runs[: 1 - MAX_ATTEMPTS]
            while sum([len(run.nodes) for run in runs]) > _MAX_NODES:
                del runs[0]
        nodes: dict[str, int] = {}
        for pods in decision.pod_sets:
            if pods.nodes:
                for node, count in pods.nodes.items():
                    nodes[node] = nodes.get(node, 0) + count
        grant, packed = grant_of(decision.pod_sets)
        self.grants[grant] = packed
        entry.attempt, entry.priority = decision.attempt, decision.priority
        runs.append(
            Run(decision.attempt, decision.seq, self._offset, decision.time, time, nodes, grant)
        )
        self._count(entry.queue, grant, 1)

    def _on_evicted(self, decision: Evicted) -> None:
        entry = self._entry(decision)
        entry.attempt = decision.attempt
        if (run := entry.holding()) and run.attempt == decision.attempt:
            run.reason, run.message = str(decision.reason), decision.message

    def _on_requeued(self, decision: Requeued) -> None:
        entry = self._entry(decision)
        entry.attempt = decision.attempt
        if run := self._release(entry, decision.time):
            run.reason = run.reason or decision.reason

    def _on_finished(self, decision: Finished) -> None:
        entry = self._described(decision)
        entry.attempt = decision.attempt
        is_seen = entry.runs and entry.runs[-1].attempt == decision.attempt
        end = End(
            str(decision.outcome),
            decision.time,
            decision.reason,
            decision.message,
            decision.cancelled_by,
            decision.by,
            decision.exit_code,
            decision.forced,
            None if is_seen else decision.nodes or None,
        )
        self._end(entry, end)

    def _on_array_finished(self, decision: ArrayFinished) -> None:
        entry = self._entry(decision)
        indexes = entry.tasks.indexes if entry.tasks else None
        entry.tasks = Tasks(indexes, decision.counts, decision.unsuccessful)
        why = decision.reason, decision.message, decision.cancelled_by, decision.by
        self._end(entry, End(str(decision.outcome), decision.time, *why))

    def _on_rejected(self, decision: Rejected) -> None:
        """It is a use of its own, and leaves a live one alone."""
        entry = _new_entry(decision)
        entry.name = None if decision.name == decision.id else decision.name
        entry.user, entry.is_whole = decision.user, True
        entry.end = End(REJECTED, decision.time, str(decision.reason), decision.message)
        self.ended.append(entry)

    def _on_config(self, decision: ConfigAccepted) -> None:
        self.prices.append((self.head.time, self.head.runs, prices_in(decision.config)))

    def _begin(self, decision: WorkloadDecision, name: str, user: str | None) -> Entry:
        if earlier := self.live.get(decision.id):
            self._lose(earlier, decision)
        entry = self.live[decision.id] = _new_entry(decision)
        entry.name, entry.user, entry.is_whole = None if name == entry.id else name, user, True
        return entry

    def _entry(self, decision: WorkloadDecision) -> Entry:
        """The decision's workload. One whose beginning was missed begins here."""
        entry = self.live.get(decision.id)
        if entry is None:
            entry = self.live[decision.id] = _new_entry(decision)
        entry.last_seq = decision.seq
        return entry

    def _described(self, decision: Admitted | Finished) -> Entry:
        """As `_entry`, for a decision that says whose it is, unless Berth 0.1 took it."""
        known, user = self.live.get(decision.id), decision.user
        if known and user is not None and user != known.user and (known.is_whole or known.user):
            self._lose(known, decision)
        entry = self._entry(decision)
        if not entry.is_whole:
            entry.user = user or entry.user
            entry.array, entry.index = decision.array, decision.index
            if decision.name not in (None, entry.id):
                entry.name = decision.name
        return entry

    def _lose(self, entry: Entry, decision: WorkloadDecision) -> None:
        """Its id is another workload's now, so its end was among the decisions that were missed."""
        self._end(entry, End(UNKNOWN, decision.time, message="its last decisions were never read"))

    def _end(self, entry: Entry, end: End) -> None:
        self._release(entry, end.time)
        entry.end = end
        del self.live[entry.id]
        self.ended.append(entry)

    def _release(self, entry: Entry, time: int) -> Run | None:
        if run := entry.holding():
            head = self.head
            run.released_time = time
            head.runs += 1
            whose = entry.queue, entry.user, entry.class_
            self.runs.append((head.runs, *whose, run.grant, run.steady_time, head.time))
            self._count(entry.queue, run.grant, -1)
        return run

    def _count(self, queue: str, grant: int, sign: int) -> None:
        time = self.head.time
        change = self.usage.setdefault((queue, time // MINUTE, grant), [0, 0])
        change[0] += sign
        change[1] += sign * time


def _new_entry(decision: WorkloadDecision) -> Entry:
    seq = decision.seq
    return Entry(decision.id, decision.queue, decision.class_, decision.time, seq, seq)
