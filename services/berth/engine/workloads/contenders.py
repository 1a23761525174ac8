"""The groups of a line that room might be held for, apart by what they are after."""

from bisect import bisect_left, bisect_right, insort
from math import inf
from operator import attrgetter

from berth.engine.support.budget import Effort
from berth.engine.workloads.shape import Lane
from berth.engine.workloads.workload import Group

by_rank = attrgetter("first.rank")

_GROUPS_A_PIECE = 256


class Contenders:
    def __init__(self) -> None:
        self.lanes: dict[Lane, list[Group]] = {}
        self.heads: list[Group] = []
        # The groups up to this rank have been taken in.
        self._through = -inf

    def catch_up(self, groups: list[Group], effort: Effort) -> None:
        """`groups` are in order, as all the lists here are. A long line may take several steps."""
        while self._through != inf:
            start = bisect_right(groups, self._through, key=by_rank)
            piece = groups[start : start + _GROUPS_A_PIECE]
            for group in piece:
                if not (lane := self.lanes.setdefault(group.shape.lane(), [])):
                    self.heads.append(group)
                lane.append(group)
            effort.units += len(piece)
            if len(piece) < _GROUPS_A_PIECE:
                self._through = inf
            else:
                self._through = piece[-1].first.rank
                effort.pause_if_spent()

    def add(self, group: Group) -> None:
        if group.first.rank > self._through:
            return
        lane = self.lanes.setdefault(group.shape.lane(), [])
        insort(lane, group, key=by_rank)
        if lane[0] is group:
            if len(lane) > 1:
                discard_group(self.heads, lane[1])
            insort(self.heads, group, key=by_rank)

    def discard(self, group: Group) -> None:
        if not (lane := self.lanes.get(key := group.shape.lane())):
            return
        was_head = lane[0] is group
        discard_group(lane, group)
        if was_head:
            discard_group(self.heads, group)
            if lane:
                insort(self.heads, lane[0], key=by_rank)
            else:
                del self.lanes[key]


def discard_group(groups: list[Group], group: Group) -> None:
    index = bisect_left(groups, group.first.rank, key=by_rank)
    if index < len(groups) and groups[index] is group:
        del groups[index]
