"""Keeps one search off the room that is held for others, unless it cannot delay them."""

from berth.engine.admission.request import Request
from berth.engine.backfill.exemptions import (
    OwnHold,
    Position,
    SeniorHold,
    ends_first,
    fits_beside,
    last_rank_ahead,
    spare_rooms,
)
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import Room
from berth.engine.quota.accounts import Account, Demand
from berth.engine.workloads.workload import LAST_RANK, Workload


def holds_on(request: Request, slot: Account | None, borrows: bool = True) -> list[Position]:
    """The holds that can bind a workload in a root's slot or, with None, on the nodes."""
    holds, queue = request.pool.holds, request.queue
    found: list[Position] = []
    for own in holds.of.get(queue, ()):
        if own.workload.id == request.workload.id:
            break  # Those that come after it are for later work.
        found.append(OwnHold(holds, queue, own.place))
    if borrows:
        found.append(SeniorHold(holds, queue.scope, slot))
    return found


class Backfilling:
    def __init__(self, request: Request) -> None:
        self._request = request
        # Whose hold was in its way, in quota and on nodes.
        self.holder: Workload | None = None
        self.node_holder: Workload | None = None
        # Whose room it would use, on the promise to end in time.
        self.lender: Workload | None = None
        self.counts_on_ending = True
        # Whether it passed a hold that a later workload of its queue might not.
        self.was_ahead = False

    def allows(self, account: Account, amount: int, level: int) -> bool:
        if not amount:
            return True
        for position in holds_on(self._request, account.root, level > 0):
            holder = self._holder(position, level)
            if not holder or fits_beside(position, account, amount).is_met():
                continue
            if not self._ends_first(position, holder):
                self.holder = holder
                return False
        return True

    def allows_all(self, demand: Demand) -> bool:
        return all(self.allows(account, n, account.level(n)) for account, n in demand.items())

    def held_nodes(self, level: int) -> Overlay:
        """What it may use of the nodes that are held."""
        rooms: dict[Node, Room] = {}
        for position in holds_on(self._request, None):
            if (holder := self._holder(position, level)) and not self._ends_first(position, holder):
                self.node_holder, spare = holder, spare_rooms(position)
                rooms = {**rooms, **spare} | {
                    node: spare[node].overlap(room) for node, room in rooms.items() if node in spare
                }
        return rooms

    def _holder(self, position: Position, level: int) -> Workload | None:
        """The holder in that position, if it binds this workload."""
        if (hold := position.find()) is None:
            return None
        last = last_rank_ahead(position, self._request.queue, level > 0).read()
        if last < self._request.workload.rank:
            return hold.workload
        self.was_ahead |= last < LAST_RANK
        return None

    def _ends_first(self, position: Position, holder: Workload) -> bool:
        if self.counts_on_ending and ends_first(position, self._request.workload).is_met():
            self.lender = holder
            return True
        return False
