"""A round: carry out the best offer, again and again, until none is left."""

from collections.abc import Callable

from berth.engine.admission.planner import plan as plan_for
from berth.engine.admission.request import Request
from berth.engine.admission.search import Plan
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import preempt
from berth.engine.lifecycle.follow_ups import LateSearches, follow_up, is_search_due
from berth.engine.lifecycle.restore import absorb_fleet_changes, absorb_suspicions
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import Cause, move
from berth.engine.scheduling.allowance import Allowance
from berth.engine.scheduling.claims import room_awaited, settle_claims
from berth.engine.scheduling.leads import appoint_leads
from berth.engine.scheduling.order import Picker
from berth.engine.support.budget import Paused
from berth.engine.workloads import rate
from berth.model.rounds import Termination
from berth.model.state import Run

# Journals of version 1 have no cuts: their rounds stopped after this many starts and victims.
_MAX_MOVES = 5000
_ITEMS_A_TURN, _PICKS_A_TURN = 256, 64
_IDLE, _BLOCKED = Termination.IDLE, Termination.BLOCKED


class Rounds:
    def __init__(self, state: State, make_picker: Callable[[State], Picker]) -> None:
        self._state = state
        self._make_picker = make_picker
        self._tree = state.tree
        self.picker = make_picker(state)
        # When the pool has the tokens for the best offer.
        self.resume_at: int | None = None
        # Whom this step has picked.
        self.picks: list[str] = []
        self._moves = 0
        self._searches = LateSearches()

    def take_note_of_changes(self) -> None:
        """Bring the holds up to date with what has changed, and tell the picker."""
        state = self._state
        if state.fleet.reshaped:
            absorb_fleet_changes(state)
        if state.fleet.suspects.is_stale:
            absorb_suspicions(state)
        if self._tree is not state.tree:
            self._tree, self.picker = state.tree, self._make_picker(state)
        holds, changed = state.holds, state.changed_scopes
        while changed:
            scope, _ = changed.popitem()
            touched, scope.touched = scope.touched, {}
            self.picker.note_change(scope, touched)
            try:
                while touched:
                    queue = next(reversed(touched))
                    if is_due := queue.line.groups or queue in holds.of:
                        holds.review(queue)
                    touched.popitem()
                    if is_due and touched:
                        state.effort.pause_if_spent()
            except Paused:
                scope.touched, changed[scope] = touched, None
                raise

    def begin(self) -> None:
        self.resume_at, self.picks, self._moves = None, [], 0

    def run(self, allowance: Allowance, picks: list[str] | None = None) -> Termination:
        """With `picks`, it takes those of an earlier run and does not ask the picker.

        Picks and follow-ups take turns, so that a vast array or cascade holds up nobody else.
        """
        state = self._state
        while True:
            termination = self._pick(allowance, picks)
            if not state.follow_ups.due:
                return termination
            if is_search_due(state):
                self._searches.finish_first(state, allowance.begin_action)
            else:
                allowance.begin_action()
                follow_up(state, _ITEMS_A_TURN)
            self.picks.append("")
            self.resume_at = None
            state.counters.picks_left = _PICKS_A_TURN if state.follow_ups.due else 0

    def _pick(self, allowance: Allowance, picks: list[str] | None) -> Termination:
        state = self._state
        if state.config is None or state.settings.paused:
            self.take_note_of_changes()
            state.unsettled_scopes.clear()
            return Termination.PAUSED if state.config else Termination.NO_CONFIG
        limit, counters, due = state.settings.rate_limit, state.counters, state.follow_ups.due
        while counters.picks_left or not due:
            if state.unsettled_scopes:
                settle_claims(state, allowance)
            self.take_note_of_changes()
            while state.holds.unled and appoint_leads(state, allowance):
                self.take_note_of_changes()
            plan = self.picker.best() if picks is None else self._next_of(picks)
            if plan is None:
                is_idle = len(state.workloads.live) == state.holding + len(state.workloads.arrays)
                return _IDLE if is_idle else _BLOCKED
            if self._moves >= _MAX_MOVES:
                raise Paused
            if limit is None:
                allowance.begin_action()
            else:
                pods = sum(plan.choice.counts)
                if (ready := rate.ready_at(limit, counters.bucket, pods, state.now)) > state.now:
                    self.resume_at = ready
                    return Termination.RATE_LIMITED
                allowance.begin_action()
                counters.bucket = rate.take(limit, counters.bucket, pods, state.now)
            self.picks.append(plan.request.workload.id)
            self.picker.note_picked(plan)
            _carry_out(state, plan)
            self._moves += 1 + len(plan.victims)
            if counters.picks_left:
                counters.picks_left -= 1
        return _BLOCKED

    def _next_of(self, picks: list[str]) -> Plan | None:
        state, done = self._state, len(self.picks)
        workload = state.workloads.live.get(picks[done]) if done < len(picks) else None
        if workload is None or workload.group is None:
            return None
        request = Request(state, state.queue_of(workload), workload, workload.group.shape)
        answer = plan_for(request, state.rules)
        return answer if isinstance(answer, Plan) else None


def _carry_out(state: State, plan: Plan) -> None:
    workload, queue, choice = plan.request.workload, plan.request.queue, plan.choice
    scope, placement = queue.scope, plan.placement() if plan.nodes else None
    state.activity.note_plan(plan)
    if limit := queue.spec.rate_limit:
        queue.bucket = rate.take(limit, queue.bucket, sum(choice.counts), state.now)
        state.unsaved.buckets[queue.name] = None

    holding = state.holding
    for victim, reason in plan.victims.items():
        if victim.run is not None:
            preempt(state, victim, reason, workload)
    if workload.group is None:
        return  # A victim's end took an array past its failures, and with it all of its tasks.
    workload.run = Run(choice.grants(placement), state.now, state.next_order())
    workload.demand = choice.demand
    if placement:
        workload.loads = tuple([pair for loads in placement for pair in loads.items()])
    if plan.victims:
        state.effort.units += 4 * len(plan.victims)
        workload.preempted_at = state.counters.epoch
        workload.run.victims = tuple([victim.id for victim in plan.victims])

    if not scope.leaving and not scope.claims:
        lifecycle.admit(state, workload)
        return
    move(state, workload, Cause.CLAIM)
    state.activity.reblocked[queue.name] = None
    # A victim without grace has left at once, and older claims come first for its room.
    if state.holding == holding and room_awaited(workload) is None:
        lifecycle.admit(state, workload)
