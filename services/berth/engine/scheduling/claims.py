"""Starts each claim once the work that it evicted has let go."""

from collections.abc import Iterator
from heapq import merge

from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Room
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.state import State
from berth.engine.quota.gauges import PresentlyFree
from berth.engine.scheduling.allowance import Allowance
from berth.engine.support.conditions import Condition, Gauge, Readings, at_least
from berth.engine.support.waitlist import Key
from berth.engine.workloads.queue import Scope
from berth.engine.workloads.workload import Workload
from berth.model.state import Phase


def settle_claims(state: State, allowance: Allowance) -> None:
    """Admit those whose room is free now, and send back those whose room will never be."""
    for _, workload in merge(*[_due(state, scope) for scope in state.unsettled_scopes]):
        scope = state.queue_of(workload).scope
        state.effort.units += 2 + 2 * len(workload.loads)
        if (until := room_awaited(workload)) is None and not _is_too_late(state, workload):
            allowance.begin_action()
            lifecycle.admit(state, workload)
        elif until is not None and scope.leaving:
            scope.claims.put(workload, [((workload.current.order,), until)])
            state.effort.pause_if_spent()
        else:
            allowance.begin_action()
            lifecycle.withdraw_claim(state, workload)
    state.unsettled_scopes.clear()


def room_awaited(workload: Workload) -> Condition | None:
    """What a claim has yet to wait for, or None if all its room is free."""
    for account, amount in workload.demand.items():
        if not account.present.fits(amount):
            return at_least(PresentlyFree(account), amount)
    rooms: dict[Node, Room] = {}
    for node, load in workload.loads:
        room = rooms.get(node) or node.room_with(Phase.ADMITTED, Phase.EVICTING)
        rooms[node] = room.after([load])
        if rooms[node].is_overfull(load):
            return at_least(_Departures(node), node.departures + 1)
    return None


def _is_too_late(state: State, workload: Workload) -> bool:
    """Whether it has waited so long that it would now run into the maintenance of a node."""
    end = workload.release_by(state.now)
    windows = (node.maintenance for node, _ in workload.loads if node.maintenance)
    return any(end is None or end > window.start for window in windows)


def _due(state: State, scope: Scope) -> Iterator[tuple[Key, Workload]]:
    """Oldest first. Each is settled before the next is asked for."""
    claims = scope.claims
    if not scope.leaving:
        yield from sorted(((workload.current.order,), workload) for workload in claims)
        return
    is_stale = True
    while is_stale:
        readings, before, is_stale = Readings(), len(claims), False
        for key, workload in claims.due(readings):
            yield key, workload
            # Older claims have taken the room that this one was due for, and so the next one's.
            if is_stale := workload in claims and len(claims) < before:
                break
        state.effort.units += readings.take_cost()


class _Departures(Gauge, frozen=True):
    node: Node

    def read(self) -> int:
        return self.node.departures
