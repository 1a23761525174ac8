"""A node: its stored facts, and the work that is on it."""

from berth.engine.fleet.room import FULL, Load, Room
from berth.model.state import NodeFacts, Phase, Progress
from berth.model.status import NodeReason

NO_ROOM = Room(FULL, {})
# How long a node's failures are remembered after the last.
STREAK_MEMORY = 86_400_000


class Node(NodeFacts, kw_only=True):
    # Its room when empty, and as planned: with evicted work gone and claims started.
    empty: Room = NO_ROOM
    room: Room = NO_ROOM
    # Work that is on it, claims it or is leaving it.
    residents: dict[Progress, list[Load]] = {}
    leaving: int = 0
    # How often anything has been taken off it.
    departures: int = 0
    # Since when its heartbeats have left out an attempt that had started.
    missing_since: dict[tuple[str, int], int] = {}

    def __repr__(self) -> str:
        return f"Node({self.name!r})"

    def closed(self) -> NodeReason | None:
        """Why it takes no new work of any kind."""
        if self.closed_as_lost():
            return NodeReason.LOST
        if self.is_cordoned():
            return NodeReason.CORDONED
        if self.fault is not None or (self.streak is not None and self.streak.is_closed):
            return NodeReason.FAULT
        return NodeReason.PRESSURE if self.pressure else None

    def is_cordoned(self) -> bool:
        return self.cordoned or (self.maintenance is not None and self.maintenance.has_begun)

    def maintenance_deadline(self) -> int | None:
        if (window := self.maintenance) is None:
            return None
        return window.end if window.has_begun else window.start

    def streak_deadline(self) -> int | None:
        if (streak := self.streak) is None:
            return None
        return streak.last + STREAK_MEMORY if streak.until is None else streak.until

    def closed_as_lost(self) -> bool:
        return not self.seen or self.silent or self.lost_since is not None

    def take_facts(self, facts: NodeFacts) -> None:
        for field in NodeFacts.__struct_fields__:
            setattr(self, field, getattr(facts, field))

    def forget(self, keep_cordon: bool) -> None:
        facts = NodeFacts(self.name)
        if keep_cordon:
            facts.cordoned, facts.cordon_reason = self.cordoned, self.cordon_reason
            facts.maintenance = self.maintenance
        self.take_facts(facts)

    def is_known(self) -> bool:
        """A name that has only been cordoned is no part of the fleet."""
        return self.seen or bool(self.residents)

    def is_unused(self) -> bool:
        return not (self.is_known() or self.cordoned or self.maintenance)

    def room_with(self, *phases: Phase, start: Room | None = None) -> Room:
        residents = self.residents.items()
        loads = [load for work, loads in residents if work.phase in phases for load in loads]
        return (start or self.empty).after(loads)

    def settled_room(self) -> Room:
        """What a pod could take at once, waiting for nobody to leave."""
        return self.room_with(Phase.EVICTING, start=self.room) if self.leaving else self.room


# What a run has on each of its nodes.
Loads = tuple[tuple[Node, Load], ...]
