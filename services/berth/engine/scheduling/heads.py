"""Finds a queue's head, the first in line that has a plan, and looks only where one may be."""

from collections.abc import Iterator

from berth.engine.admission.planner import Refusal, plan
from berth.engine.admission.request import Request
from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.allowance import Allowance
from berth.engine.scheduling.order import tokens_ready_at
from berth.engine.scheduling.throttle import Throttle
from berth.engine.support.conditions import Readings
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group
from berth.model.status import WaitReason

# What it costs to ask the rules about one choice.
_RULES_UNITS = 4


class Heads:
    def __init__(self, state: State) -> None:
        self._state = state
        self.throttle = Throttle(state)
        # How many refusals there have been. A queue that has had one waits for something new.
        self.refusals = 0
        self._queue_timers: KeyedHeap[QueueState] = KeyedHeap()
        self._group_timers: KeyedHeap[Group] = KeyedHeap()
        self.timers = self._queue_timers, self._group_timers, self.throttle.timers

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

    def offer(self, queue: QueueState, readings: Readings, allowance: Allowance) -> Plan | None:
        """The head, if the queue has the tokens for it."""
        if queue.spec.rate_limit is None:
            return self._head(queue, readings, allowance)
        head = None if self._lacks_tokens(queue, 1) else self._head(queue, readings, allowance)
        if head and self._lacks_tokens(queue, sum(head.choice.counts)):
            assert head.request.workload.group is not None
            self._note_reason(queue, head.request.workload.group, WaitReason.QUEUE_RATE_LIMITED)
            return None
        return head

    def _lacks_tokens(self, queue: QueueState, pods: int) -> bool:
        ready = tokens_ready_at(self._state, queue, pods)
        if ready > self._state.now:
            self._queue_timers.lower(queue, queue.index, ready)
        return ready > self._state.now

    def _head(self, queue: QueueState, readings: Readings, allowance: Allowance) -> Plan | None:
        state = self._state
        hold = state.holds.of.get(queue)
        while True:
            for group in queue.line.due(readings, hold.workload if hold else None):
                allowance.check()
                state.activity.considered += 1
                state.effort.units += _RULES_UNITS * len(group.shape.minimums)
                is_watched = queue in self.throttle.empty_at and not state.is_replaying
                units = self.throttle.budget(queue) if is_watched else None
                answer = plan(Request(state, queue, group.first, group.shape), state.rules, units)
                is_costly = answer.cost > 0 and self.throttle.charge(queue, answer.cost)
                if isinstance(answer, Plan):
                    return answer
                if is_apart := answer.search and not answer.search.speaks_for_later_ones():
                    group = queue.line.set_apart(group)
                self._refuse(queue, group, answer)
                if answer.blocked.reason is WaitReason.SEARCH_CUT_SHORT and not state.is_replaying:
                    self.throttle.defer(queue, group, answer.until if units is None else None)
                elif is_costly and units is not None:
                    self.throttle.defer(queue, group, answer.until)
                if is_apart:
                    break  # The line has changed.
            else:
                return None

    def _refuse(self, queue: QueueState, group: Group, refusal: Refusal) -> None:
        self.refusals += 1
        self._state.effort.units += 2 * _RULES_UNITS * len(refusal.until)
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
