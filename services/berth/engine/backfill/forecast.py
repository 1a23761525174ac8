"""A scope as it will be once every run that must end by some time has let go."""

from bisect import bisect_left

from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load, Room
from berth.engine.quota.accounts import Account, Balance, Demand, Member
from berth.engine.workloads.queue import Booking, Scope

# Before every ending.
PRESENT = -1
# A step may end after each piece of a move.
_RUNS_A_PIECE = 500


class Forecast:
    """It follows changes and moves in time at a cost that follows the runs concerned.

    Set `time` to move it, and ask `may_fit` before reading it. Only its dry run depends on who
    holds, so the rest serves one holder after another.
    """

    def __init__(self, fleet: Fleet, scope: Scope, root: Member) -> None:
        self.time = PRESENT
        self.dry_run: DryRun | None = None
        self._fleet = fleet
        self._scope = scope
        self._root = root
        self._demand: Demand = {}
        # How far it has moved: runs are gone if their end and order sort before this.
        self._reached: tuple[int, ...] = (PRESENT + 1,)
        # The nodes whose rooms have yet to follow that.
        self._stale: dict[Node, None] = {}
        # How much less each account of the tree uses by then, and how much that spares its parent.
        self.relief: dict[Account, int] = {}
        self._passed_up: dict[Account, int] = {}
        # By node and run, the loads that are gone by then, and the rooms that this leaves.
        self._gone: dict[Node, dict[int, list[Load]]] = {}
        self._rooms: dict[Node, Room] = {}

    def aim_at(self, demand: Demand, gang: Gang | None) -> None:
        self._demand = demand
        self.dry_run = DryRun(self._fleet, gang, rooms=self._rooms) if gang else None

    def follow(self, bookings: list[Booking]) -> None:
        concerned = sum(map(self._refresh, self._apply(bookings)))
        if concerned and self.dry_run is not None:
            self.dry_run.recount()

    def may_fit(self, may_pause: bool = True) -> bool:
        """Whether the holder has its quota by then, and room enough for each kind of pod."""
        self._move(may_pause)
        for account, amount in self._demand.items():
            if amount and copy_of(account, self.relief, {}).free() < amount:
                return False
        return self.dry_run is None or self.dry_run.may_fit()

    def _move(self, may_pause: bool) -> None:
        ending, effort, goal = self._scope.ending, self._fleet.effort, (self.time + 1,)
        while (reached := self._reached) != goal:
            here, there = bisect_left(ending, reached), bisect_left(ending, goal)
            stop = max(here - _RUNS_A_PIECE, min(there, here + _RUNS_A_PIECE))
            sign, runs = (1, ending[here:stop]) if stop > here else (-1, ending[stop:here])
            after = goal if stop == there else ending[stop][:2]
            self._reached = max(reached, after)
            self._stale |= self._apply([Booking(sign, o, e, w.demand, w.loads) for e, o, w in runs])
            self._reached = after
            if may_pause and after != goal:
                effort.pause_if_spent()
        while self._stale:
            self._refresh(self._stale.popitem()[0])
            if may_pause and self._stale:
                effort.pause_if_spent()

    def _apply(self, bookings: list[Booking]) -> dict[Node, None]:
        """Returns the nodes concerned, whose rooms it leaves as they were."""
        self._fleet.effort.units += 1 + len(bookings) // 2
        accounts: dict[Account, None] = {}
        nodes: dict[Node, None] = {}
        relief, root = self.relief, self._root
        for booking in bookings:
            is_gone = booking.end is not None and (booking.end, booking.order) < self._reached
            for account, amount in booking.demand.items():
                if account.root.member is root:
                    accounts[account] = None
                    if is_gone:
                        relief[account] = relief.get(account, 0) + booking.sign * amount
            for node, load in booking.loads:
                nodes[node] = None
                if is_gone and booking.sign > 0:
                    self._gone.setdefault(node, {}).setdefault(booking.order, []).append(load)
                elif is_gone:
                    self._gone[node].pop(booking.order, None)
        for account in accounts:
            self._pass_up(account)
        return nodes

    def _pass_up(self, account: Account) -> None:
        relief = self.relief
        while account.parent is not None:
            lent = account.used - account.kept
            passed = max(0, lent) - max(0, lent - relief.get(account, 0))
            change = passed - self._passed_up.get(account, 0)
            self._passed_up[account] = passed
            account = account.parent
            relief[account] = relief.get(account, 0) + change

    def _refresh(self, node: Node) -> bool:
        """Returns whether the node suits the holder."""
        gone, before, dry_run = self._gone.get(node), self._rooms.pop(node, None), self.dry_run
        room = None
        if gone:
            self._fleet.effort.units += 1 + len(gone) // 2
            if len(gone) == len(node.residents):
                room = node.empty
            else:
                room = node.room.after([load for loads in gone.values() for load in loads], -1)
            if before and (before.amounts, before.devices) == (room.amounts, room.devices):
                room = before
            self._rooms[node] = room
        if dry_run is None or not dry_run.suits(node):
            return False
        self._fleet.effort.units += dry_run.cost_of_a_node
        if room is None or room is not before:
            dry_run.forget_placement()
        dry_run.set_room(node, room)
        return True


def copy_of(account: Account, relief: Demand, copies: dict[Account, Balance]) -> Balance:
    """An account with less in use. Those above it are shared through `copies`."""
    if (balance := copies.get(account)) is None:
        above = copy_of(account.parent, relief, copies) if account.parent else None
        balance = copies[account] = Balance(above, account.total, account.kept, account.cap)
        balance.used = account.used - relief.get(account, 0)
    return balance
