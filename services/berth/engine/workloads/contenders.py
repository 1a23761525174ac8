"""The groups of a line that room might be held for, apart by what they are after."""

from bisect import bisect_left, insort
from operator import attrgetter

from berth.engine.workloads.shape import Lane
from berth.engine.workloads.workload import Group

by_rank = attrgetter("first.rank")


class Contenders:
    def __init__(self, groups: list[Group]) -> None:
        """`groups` are in order, as all the lists here are."""
        self.lanes: dict[Lane, list[Group]] = {}
        for group in groups:
            self.lanes.setdefault(group.shape.lane(), []).append(group)
        self.heads = [lane[0] for lane in self.lanes.values()]

    def add(self, group: Group) -> None:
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
