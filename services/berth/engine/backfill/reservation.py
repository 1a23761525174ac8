"""When a holder can start at the latest, and what will be left over beside it then."""

from itertools import groupby
from typing import TYPE_CHECKING

from berth.engine.fleet.clearing import Clearing
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import Room
from berth.engine.quota.accounts import Account, Balance, Demand
from berth.model.quantity import MILLI, Resources

if TYPE_CHECKING:
    from berth.engine.lifecycle.state import State
    from berth.engine.workloads.scope import Scope
    from berth.engine.workloads.workload import Workload


class Reservation:
    """Valid for one version of the scope, unless a round finds that it still stands."""

    def __init__(self, state: "State", scope: "Scope", demand: Demand, gang: Gang | None) -> None:
        self.version = scope.version
        self._fleet = state.fleet
        self._gang = gang
        self._then: dict[Account, Balance] = {}
        self._clearing = Clearing(state.fleet, gang) if gang else None
        self._spare_rooms: Overlay | None = None
        # None if it depends on work that has no run time limit.
        self.start = self._earliest_sure_start(state.now, scope, demand)
        if self.start is None:
            # Nothing can be counted on, so only what is free beside it today is left over.
            self._then.clear()
        for account, amount in demand.items():
            self._balance(account).add(amount)

        if scope.reservations and scope.reservations[0].version != scope.version:
            scope.reservations = []
        scope.reservations.append(self)

    def outlasts(self, workload: "Workload", now: int) -> bool:
        """Whether a run that is about to start will be gone in time, and so changes nothing."""
        end = workload.release_by(now)
        if self._gang is not None or self.start is None or end is None or end > self.start:
            return False
        for account in workload.demand:
            self._balance(account)  # Copied now, or the copy would include the run.
        return True

    def spares(self, account: Account, amount: int) -> bool:
        return self._balance(account).fits(amount)

    def free_beside(self, account: Account) -> int:
        return self._balance(account).free()

    def spare_rooms(self) -> Overlay:
        """For each of the holder's nodes, what others may take of it for as long as they like."""
        if self._spare_rooms is None:
            rooms = self._rooms_beside_holder()
            self._spare_rooms = {node: room.overlap(node.room) for node, room in rooms.items()}
        return self._spare_rooms

    def _earliest_sure_start(self, now: int, scope: "Scope", demand: Demand) -> int | None:
        roots = {account.root for account in demand}
        if self._fits(demand):
            return now
        for time, entries in groupby(scope.ending, lambda entry: entry[0]):
            for _, _, workload in entries:
                for account, amount in workload.demand.items():
                    if account.root in roots:
                        self._balance(account).add(-amount)
                if self._clearing is not None:
                    self._clearing.shift(workload, -1)
            if self._fits(demand):
                return int(time)
        return None

    def _fits(self, demand: Demand) -> bool:
        return all(self.spares(account, amount) for account, amount in demand.items()) and (
            self._clearing is None or self._clearing.placement() is not None
        )

    def _balance(self, account: Account) -> Balance:
        """A copy of an account, to work out the future on."""
        balance = self._then.get(account)
        if balance is None:
            above = self._balance(account.parent) if account.parent else None
            balance = self._then[account] = Balance(above, account.total, account.kept, account.cap)
            balance.used = account.used
        return balance

    def _rooms_beside_holder(self) -> dict[Node, Room]:
        if self._gang is None or self._clearing is None:
            return {}
        rooms: dict[Node, Room] = {}
        if self.start is not None:
            for loads in self._clearing.placement() or ():
                for node, load in loads.items():
                    before = rooms.get(node) or self._clearing.rooms.get(node, node.room)
                    rooms[node] = before.after(load)
            return rooms

        # Hold the nodes that are nearest to having room. Being held only brings them nearer.
        clearing = Clearing(self._fleet, self._gang)
        requests = [kind.requests for kind, _ in self._gang.parts]
        nearest = sorted(
            clearing.suitable_nodes(), key=lambda node: (-_nearness(node.room, requests), node.name)
        )
        for loads in clearing.empty_until_it_fits(nearest) or ():
            for node, load in loads.items():
                rooms[node] = rooms.get(node, node.room).take(load.requests, load.count)[0]
        return rooms


def _nearness(room: Room, requests: list[Resources]) -> int:
    """How much of a pod of each kind fits, in thousandths."""
    return sum(
        min(
            [room.amounts.get(name, 0) * MILLI // each for name, each in wanted.pairs if each]
            or [0]
        )
        for wanted in requests
    )
