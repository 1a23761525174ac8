"""A round: carry out the best offer, again and again, until none is left."""

from heapq import heapify, heappop, heappush
from itertools import repeat

from berth.engine.admission.planner import Plan
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.evictions import preempt
from berth.engine.lifecycle.state import State
from berth.engine.scheduling.offers import Offer, best_offer
from berth.engine.workloads import rate
from berth.engine.workloads.scope import Scope
from berth.engine.workloads.shape import grant_of
from berth.engine.workloads.workload import Workload
from berth.model.rounds import Termination
from berth.model.state import Phase, Run

# A round is bounded by a count and not by the clock, so that it can be replayed.
ROUND_BUDGET = 5000


def run_round(state: State) -> Termination:
    state.resume_at = None
    if state.config is None:
        return Termination.NO_CONFIG
    if state.settings.paused:
        return Termination.PAUSED
    limit, counters = state.settings.rate_limit, state.counters
    _settle_claims(state, list(state.dirty_scopes))

    # Scopes do not affect each other, so an offer stands until its own scope changes.
    offers: list[tuple[Offer, Scope]] = []
    for scope in list(state.dirty_scopes):
        if offer := best_offer(state, scope):
            offers.append((offer, scope))
        else:
            del state.dirty_scopes[scope]
    heapify(offers)

    budget = ROUND_BUDGET
    while offers:
        if budget <= 0:
            state.resume_at = state.now
            return Termination.BUDGET_SPENT
        (_, plan), scope = heappop(offers)
        if limit is not None:
            pods = sum(plan.assignment.counts)
            if (ready := rate.ready_at(limit, counters.bucket, pods, state.now)) > state.now:
                state.resume_at = ready
                return Termination.RATE_LIMITED
            counters.bucket = rate.take(limit, counters.bucket, pods, state.now)
        _carry_out(state, plan)
        budget -= 1 + len(plan.victims)
        if offer := best_offer(state, scope):
            heappush(offers, (offer, scope))
        else:
            del state.dirty_scopes[scope]
    return Termination.BLOCKED if len(state.workloads) > state.holding else Termination.IDLE


def _carry_out(state: State, plan: Plan) -> None:
    workload, assignment = plan.workload, plan.assignment
    queue = workload.queue
    state.activity.note_plan(plan)
    if limit := queue.spec.rate_limit:
        queue.bucket = rate.take(limit, queue.bucket, sum(assignment.counts), state.now)
        state.unsaved.buckets[queue.name] = None

    lifecycle.leave(state, workload)
    holding = state.holding
    for victim, reason in plan.victims.items():
        preempt(state, victim, reason, workload)
    placement = plan.placement or repeat(None)
    grants = plan.grants or tuple(map(grant_of, assignment.picks, assignment.counts, placement))
    workload.run = Run(grants, state.now, state.next_order())
    workload.demand = assignment.demand
    if plan.placement:
        workload.loads = tuple([pair for loads in plan.placement for pair in loads.items()])
    if plan.victims:
        workload.preempted_at = state.counters.turnover
        workload.run.victims = tuple([victim.id for victim in plan.victims])

    if not queue.scope.leaving and not queue.scope.claims:
        _admit_at_once(state, workload)
        return
    lifecycle.enter(state, workload, Phase.CLAIMING)
    state.activity.reblocked[queue.name] = None
    if state.holding < holding:  # A victim without grace has left, which may suit older claims.
        _settle_claims(state, [queue.scope])
    elif _room_is_free(workload):
        lifecycle.admit(state, workload)


def _admit_at_once(state: State, workload: Workload) -> None:
    """A backfill keeps the reservations that it cannot affect, as each costs a look at all runs."""
    scope = workload.queue.scope
    if scope.reservations:
        scope.reservations = [
            reservation
            for reservation in scope.reservations
            if reservation.version == scope.version and reservation.outlasts(workload, state.now)
        ]
    lifecycle.admit(state, workload)
    for reservation in scope.reservations:
        reservation.version = scope.version


def _settle_claims(state: State, scopes: list[Scope]) -> None:
    """Admit those whose room is free now, and send back those whose room will never be."""
    claims = [workload for scope in scopes for workload in scope.claims]
    for workload in sorted(claims, key=lambda workload: workload.current.order):
        if _room_is_free(workload):
            lifecycle.admit(state, workload)
        elif not workload.queue.scope.leaving:
            lifecycle.withdraw_claim(state, workload)


def _room_is_free(workload: Workload) -> bool:
    if not all(account.present.fits(amount) for account, amount in workload.demand.items()):
        return False
    rooms = {}
    for node, load in workload.loads:
        if node not in rooms:
            rooms[node] = node.room_with(Phase.ADMITTED, Phase.EVICTING)
        rooms[node] = rooms[node].after(load)
        if rooms[node].is_overfull(load):
            return False
    return True
