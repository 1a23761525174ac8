"""A node: its stored facts, and the work that is on it."""

from typing import TYPE_CHECKING

from berth.engine.fleet.room import Load, Room
from berth.model.state import NodeFacts, Phase
from berth.model.status import NodeReason

if TYPE_CHECKING:
    from berth.engine.fleet.selection import Selection
    from berth.engine.workloads.workload import Workload

NO_ROOM = Room({}, {})


class Node(NodeFacts, kw_only=True):
    # Its room when empty, and as planned: with evicted work gone and claims started.
    empty: Room = NO_ROOM
    room: Room = NO_ROOM
    # Work that is on it, claims it or is leaving it.
    residents: "dict[Workload, list[Load]]" = {}
    leaving: int = 0
    selections: "list[Selection]" = []
    # Since when its heartbeats have left out an attempt that had started.
    missing_since: dict[tuple[str, int], int] = {}

    def __repr__(self) -> str:
        return f"Node({self.name!r})"

    def closed(self) -> NodeReason | None:
        """Why it takes no new work of any kind."""
        if self.closed_as_lost():
            return NodeReason.LOST
        if self.cordoned:
            return NodeReason.CORDONED
        return NodeReason.PRESSURE if self.pressure else None

    def closed_as_lost(self) -> bool:
        return not self.seen or self.silent or self.lost_since is not None

    def forget(self, keep_cordon: bool) -> None:
        blank = NodeFacts(self.name, cordoned=self.cordoned and keep_cordon)
        for field in NodeFacts.__struct_fields__:
            setattr(self, field, getattr(blank, field))

    def is_unused(self) -> bool:
        """Whether nothing is known of it, and nothing is on it."""
        return not (self.seen or self.cordoned or self.residents)

    def room_with(self, *phases: Phase, start: Room | None = None) -> Room:
        room = start or self.empty
        for workload, loads in self.residents.items():
            if workload.phase in phases:
                for load in loads:
                    room = room.after(load)
        return room

    def settled_room(self) -> Room:
        """What a pod could take at once, waiting for nobody to leave."""
        return self.room_with(Phase.EVICTING, start=self.room) if self.leaving else self.room

    def admitted(self) -> "list[Workload]":
        """The work on it that can still be evicted, oldest first."""
        staying = (workload for workload in self.residents if workload.phase is Phase.ADMITTED)
        return sorted(staying, key=lambda workload: workload.current.order)
