"""The picker that is used in earnest. A scope's best offer stands until that scope changes."""

from heapq import heappop, heappush
from itertools import count

from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.heads import Heads
from berth.engine.scheduling.order import key_of
from berth.engine.scheduling.tournament import Tournament
from berth.engine.support.budget import Paused
from berth.engine.support.ordered import earlier
from berth.engine.support.waitlist import Key
from berth.engine.workloads.queue import QueueState, Scope


class IndexedPicker:
    def __init__(self, state: State) -> None:
        self._state = state
        self._heads = Heads(state)
        self._now = state.now
        self._tournaments: dict[Scope, Tournament] = {}
        self._undecided: dict[Scope, None] = {}
        self._offers: dict[Scope, Plan] = {}
        # The same as a heap. An offer that no longer stands stays until it reaches the top.
        self._ranked: list[tuple[Key, int, Scope, Plan]] = []
        self._serials = count()
        # Scopes in which a plan waits for its turn or for tokens while time may spoil it.
        self._perishable: dict[Scope, None] = {}

    def note_change(self, scope: Scope, queues: dict[QueueState, None]) -> None:
        tournament = self._tournaments.get(scope)
        if tournament is None or tournament.queues is not scope.queues:
            if not scope.queues:  # A new config has done away with it.
                for index in self._tournaments, self._undecided, self._offers, self._perishable:
                    index.pop(scope, None)
                return
            tournament = self._tournaments[scope] = Tournament(self._state, scope, self._heads)
        tournament.note_change(queues)
        self._undecided[scope] = None

    def best(self) -> Plan | None:
        if self._now != self._state.now:
            self._now = self._state.now
            if self._perishable:
                self._undecided |= self._perishable
                self._perishable = {}
            for queue in self._heads.woken() if any(self._heads.timers) else ():
                self.note_change(queue.scope, {queue: None})
        offers, ranked, undecided = self._offers, self._ranked, self._undecided
        while undecided:
            scope, _ = undecided.popitem()
            try:
                offer = self._tournaments[scope].best()
            except Paused:
                undecided[scope] = None
                raise
            if (offer or self._heads.awaits_tokens()) and self._state.is_timed(scope):
                self._perishable[scope] = None
            if offer is None:
                offers.pop(scope, None)
            elif not offers and not undecided:
                undecided[scope] = None  # It has no rival, and is about to change.
                return offer
            elif offers.get(scope) is not offer:
                offers[scope] = offer
                heappush(ranked, (key_of(offer, None), next(self._serials), scope, offer))
        if len(ranked) > 2 * len(offers) + 64:
            ranked[:] = sorted(entry for entry in ranked if offers.get(entry[2]) is entry[3])
        while ranked and offers.get(ranked[0][2]) is not ranked[0][3]:
            heappop(ranked)
        return ranked[0][3] if ranked else None

    def note_picked(self, plan: Plan) -> None:
        self._offers.pop(plan.request.queue.scope, None)
        self._heads.note_picked(plan)

    def next_deadline(self) -> int | None:
        time = None
        for heap in self._heads.timers:
            if heap:
                time = earlier(time, heap.lowest())
        return time

    def is_exact(self) -> bool:
        return not self._heads.throttle.timers
