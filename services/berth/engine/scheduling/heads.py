"""Finds a queue's head, the first in line that has a plan, and looks only where one may be."""

from collections.abc import Iterator

from berth.engine.admission.planner import CutShort, Refusal, awaits_free_room, first_try
from berth.engine.admission.request import Request
from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.order import tokens_ready_at
from berth.engine.scheduling.throttle import Throttle
from berth.engine.support.conditions import Readings
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group, Workload
from berth.model.status import WaitReason

# What it costs to ask the rules about one choice, and to work out and list what it waits for.
_RULES_UNITS, _REFUSAL_UNITS = 2, 20
# What any search costs to set up. One that finds a plan for no more than that is not counted.
_FREE_UNITS = 20


class Heads:
    def __init__(self, state: State) -> None:
        self._state = state
        self.throttle = Throttle(state)
        # How many refusals there have been. A queue that has had one waits for something new.
        self.refusals = 0
        # Searches that a step left between their tries: for whom, at which version and time.
        self.cut_short: dict[QueueState, tuple[tuple[Workload, int, int], CutShort]] = {}
        self._queue_timers: KeyedHeap[QueueState] = KeyedHeap()
        self._group_timers: KeyedHeap[Group] = KeyedHeap()
        self.timers = self._queue_timers, self._group_timers, self.throttle.timers

    def note_picked(self, plan: Plan) -> None:
        self.throttle.picks += 1
        if plan.cost > _FREE_UNITS:
            self.throttle.refund(plan.request.queue, plan.cost)

    def awaits_tokens(self) -> bool:
        return bool(self._queue_timers)

    def woken(self) -> Iterator[QueueState]:
        """The queues that may have another head, now that time has passed."""
        state = self._state
        yield from self._queue_timers.take_through(state.now)
        yield from self.throttle.resume()
        for group in self._group_timers.take_through(state.now):
            if group.size:
                queue = state.queue_of(group.first)
                queue.line.wait(group, None)
                yield queue

    def head_with_tokens(self, queue: QueueState, readings: Readings) -> Plan | None:
        """The head of a queue that has a rate limit, if it has the tokens for it."""
        head = None if self.is_out_of_tokens(queue) else self.head(queue, readings)
        if head and self._lacks_tokens(queue, sum(head.choice.counts)):
            assert head.request.workload.group is not None
            self._note_reason(queue, head.request.workload.group, WaitReason.QUEUE_RATE_LIMITED)
            return None
        return head

    def is_out_of_tokens(self, queue: QueueState) -> bool:
        """If so, it is woken when it has one."""
        return queue.spec.rate_limit is not None and self._lacks_tokens(queue, 1)

    def _lacks_tokens(self, queue: QueueState, pods: int) -> bool:
        ready = tokens_ready_at(self._state, queue, pods)
        if ready > self._state.now:
            self._queue_timers.lower(queue, queue.index, ready)
        return ready > self._state.now

    def head(self, queue: QueueState, readings: Readings) -> Plan | None:
        state = self._state
        holds = state.holds.of.get(queue)
        while True:
            for group in queue.line.due(readings, holds[0].workload if holds else None):
                state.activity.considered += 1
                state.effort.units += _RULES_UNITS * len(group.shape.minimums)
                is_watched = queue in self.throttle.empty_at and not state.is_replaying
                units = self.throttle.budget(queue) if is_watched else None
                request = Request(state, queue, group.first, group.shape)
                answer = self._answer(request, units)
                if isinstance(answer, Plan):
                    if answer.cost > _FREE_UNITS:
                        self.throttle.charge(queue, answer.cost)
                    return answer
                if is_apart := answer.search and not answer.search.speaks_for_later_ones():
                    group = queue.line.set_apart(group)
                self._refuse(queue, group, answer)
                if answer.search and not state.is_replaying:
                    self._throttle(request, group, answer, was_small=units is not None)
                state.effort.pause_if_spent()
                if is_apart:
                    break  # The line has changed.
            else:
                return None

    def _answer(self, request: Request, units: int | None) -> Plan | Refusal:
        state, queue = self._state, request.queue
        terms, kept = (request.workload, queue.scope.version, state.now), self.cut_short.get(queue)
        if kept and kept[0] == terms:
            first = kept[1]
        elif isinstance(answer := first_try(request, state.rules, units), CutShort):
            self.cut_short[queue] = terms, (first := answer)
            state.effort.pause_if_spent()
        else:
            return answer
        finished = first.finish(state.effort)
        del self.cut_short[queue]
        return finished

    def _throttle(self, request: Request, group: Group, refusal: Refusal, was_small: bool) -> None:
        self.throttle.charge(request.queue, _FREE_UNITS + refusal.cost)
        was_cut = refusal.blocked.reason is WaitReason.SEARCH_CUT_SHORT
        if was_cut or was_small:
            until = None if was_cut and was_small else refusal.until
            self.throttle.defer(request.queue, group, awaits_free_room(request), until)

    def _refuse(self, queue: QueueState, group: Group, refusal: Refusal) -> None:
        self.refusals += 1
        self._state.effort.units += _REFUSAL_UNITS * len(refusal.until)
        queue.line.wait(group, refusal.until)
        self._note_reason(queue, group, refusal.blocked.reason)
        if refusal.wake_at is not None:
            self._group_timers.set(group, group.first.arrival, refusal.wake_at)
        if refusal.search is None:
            self._state.activity.note_skipped(group.size)
        else:
            self._state.activity.note_refusal(group.shape, refusal.search.flavors.candidates > 0)

    def _note_reason(self, queue: QueueState, group: Group, reason: WaitReason) -> None:
        if group.reason is not reason:
            group.reason, state = reason, self._state
            state.changed_queues[queue.name] = state.activity.reblocked[queue.name] = None
