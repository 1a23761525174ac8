"""When a holder can start at the latest, and what will be left over beside it then."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from berth.engine.backfill.forecast import PRESENT, Forecast, copy_of
from berth.engine.backfill.nearest import Nearest
from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.fleet.placement import Overlay
from berth.engine.fleet.room import Room
from berth.engine.quota.accounts import Account, Balance, Demand, Member
from berth.engine.support.budget import Budget, OverBudget
from berth.engine.workloads.queue import Scope


class Reservation:
    """It serves one holder of a tree after another. Call `update` before reading it."""

    def __init__(self, fleet: Fleet, scope: Scope, root: Member) -> None:
        self.demand: Demand = {}
        self.gang: Gang | None = None
        # PRESENT if it fits now, and None if it depends on work that has no run time limit.
        self.start: int | None = None
        self._fleet = fleet
        self._scope = scope
        self.root = root
        self._version = self._position = -1
        self._aim: tuple[Demand, Gang | None, int] | None = None
        self._balances: dict[Account, Balance] = {}
        self._spare_rooms: Overlay | None = None
        self._nearest: Nearest | None = None
        self._restart()

    def update(self, demand: Demand, gang: Gang | None) -> None:
        scope = self._scope
        if self._version == scope.version and demand is self.demand:
            return
        bookings, self._position = scope.bookings.since(self._position), scope.bookings.end
        aim = demand, gang, self._fleet.index.version
        is_new, was_at = bookings is None or aim != self._aim, self._then.time
        if bookings is None:
            self._restart()
        for forecast in self._then, self._before:
            if is_new:
                forecast.dry_run = None
            if bookings:
                forecast.follow(bookings)
            if is_new:
                forecast.aim_at(demand, gang)
        if is_new:
            self._aim, self._nearest = aim, None
        self.demand, self.gang, self._version = demand, gang, -1
        self.start = self._earliest_sure_start()
        self._version, self._balances, self._spare_rooms = scope.version, {}, None
        for account, amount in self.demand.items():
            self._balance(account).add(amount)
        if self._then.time != was_at:
            # To move a forecast can cost as much as the search that comes next.
            self._fleet.effort.pause_if_spent()

    def free_beside(self, account: Account) -> int:
        return self._balance(account).free()

    def spare_rooms(self) -> Overlay:
        """For each of the holder's nodes, what others may take of it for as long as they like."""
        if self._spare_rooms is None:
            rooms = self._rooms_beside_holder() if self.gang else {}
            self._fleet.effort.units += 2 * len(rooms)
            self._spare_rooms = {node: room.overlap(node.room) for node, room in rooms.items()}
        return self._spare_rooms

    def _balance(self, account: Account) -> Balance:
        """With no sure start nothing can be counted on, so only what is free today is left over."""
        return copy_of(account, {} if self.start is None else self._then.relief, self._balances)

    def _restart(self) -> None:
        terms = self._fleet, self._scope, self.root
        # One stands at the holder's start, and one at the ending before, so that neither has to
        # move while that start stays the same.
        self._then, self._before = Forecast(*terms), Forecast(*terms)
        self._position = self._scope.bookings.end

    def _earliest_sure_start(self) -> int | None:
        then, before, ending = self._then, self._before, self._scope.ending
        while (fits := before.may_fit()) and before.time != PRESENT:
            earlier = bisect_left(ending, (before.time,))
            before.time = ending[earlier - 1][0] if earlier else PRESENT
            self._fleet.effort.pause_if_spent()
        budget, too_early = self._budget(), before.time
        # No record is kept of a time at which the gang did not pack, so a pause would lose it.
        may_pause = True
        try:
            for time in self._times_from(PRESENT if fits else before.time + 1):
                probe = then if then.time <= time else before
                probe.time = time
                # If the step ends while the probe moves, the next must not call it back.
                self._then, self._before = probe, before if probe is then else then
                if not probe.may_fit(may_pause):
                    too_early, self._then, self._before = time, then, before
                    self._fleet.effort.pause_if_spent()
                elif probe.dry_run is None or budget is None or self._packs(probe.dry_run, budget):
                    return time
                else:
                    may_pause = False
        except OverBudget:
            pass
        finally:
            self._before.time = too_early
        return None

    def _times_from(self, time: int) -> Iterator[int]:
        ending = self._scope.ending
        if time == PRESENT:
            yield time
        while (index := bisect_left(ending, (time,))) < len(ending):
            yield ending[index][0]
            time = ending[index][0] + 1

    def _budget(self) -> Budget | None:
        """Only unlike pods need a search. Identical ones fit if there is room for enough."""
        return self._fleet.search_budget() if self.gang and len(self.gang.parts) > 1 else None

    def _packs(self, dry_run: DryRun, budget: Budget) -> bool:
        dry_run.forget_placement()  # What the budget is spent on must not depend on a cache.
        return dry_run.placement(budget) is not None

    def _rooms_beside_holder(self) -> dict[Node, Room]:
        rooms: dict[Node, Room] = {}
        if self.start is not None and (dry_run := self._then.dry_run):
            for loads in dry_run.placement(None) or ():
                for node, load in loads.items():
                    room = rooms.get(node) or dry_run.rooms.get(node, node.room)
                    rooms[node] = room.after([load])
        elif self.gang is not None:
            # Hold the nodes that are nearest to having room. Being held only brings them nearer.
            dry_run = DryRun(self._fleet, self.gang)
            self._nearest = self._nearest or Nearest(
                self._fleet, self.gang, dry_run.suitable_nodes()
            )
            with suppress(OverBudget):
                for loads in dry_run.empty_until_it_fits(self._nearest, self._budget()) or ():
                    for node, load in loads.items():
                        rooms[node] = rooms.get(node, node.room).take(load.requests, load.count)[0]
        return rooms
