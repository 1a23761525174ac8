"""Whom a queue holds room for: its first that could ever fit, and the first after anything else."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.when_empty import has_room_when_empty, packs_when_empty
from berth.engine.workloads.confinement import gang_of
from berth.engine.workloads.contenders import Contenders
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import Choice
from berth.engine.workloads.workload import Group

# To find that a gang of unlike pods does not pack takes a search, so only so many are passed over.
_MAX_UNPACKED_SHAPES = 4
_MAX_LANES, _MAX_HOLDERS = 8, 4


class Holder(NamedTuple):
    group: Group
    # Its smallest size, and within its queue's own quota if it can be.
    choice: Choice
    gang: Gang | None


def holders(fleet: Fleet, queue: QueueState, now: int) -> list[Holder]:
    """In the order of the line."""
    contenders, firsts, lanes = queue.line.contenders(), [], 0
    unpacked: set[Hashable] = set()
    while lanes < min(len(contenders.heads), _MAX_LANES):
        head = contenders.heads[lanes]
        if next(_with_room(fleet, head, now), None) is None:
            contenders.discard(head)
            continue
        lanes += 1
        if first := _first_that_packs(fleet, contenders, head, unpacked, now):
            firsts.append(first)
    chosen: list[Holder] = []
    for holder in sorted(firsts, key=lambda holder: holder.group.first.rank):
        if len(chosen) < _MAX_HOLDERS and _can_wait_beside(holder, chosen):
            chosen.append(holder)
    return chosen


def _with_room(fleet: Fleet, group: Group, now: int) -> Iterator[Holder]:
    for choice in group.shape.choices:
        gang = gang_of(fleet, group.first, group.shape, choice, now)
        if gang is None or has_room_when_empty(fleet, gang):
            yield Holder(group, choice, gang)


def _first_that_packs(
    fleet: Fleet, contenders: Contenders, head: Group, unpacked: set[Hashable], now: int
) -> Holder | None:
    lane, index = contenders.lanes[head.shape.lane()], 0
    while index < len(lane) and len(unpacked) <= _MAX_UNPACKED_SHAPES:
        group, has_room = lane[index], False
        for holder in _with_room(fleet, group, now):
            if holder.gang is None:
                return holder
            has_room, is_new = True, holder.gang not in fleet.fits_when_empty
            packs = packs_when_empty(fleet, holder.gang)
            if is_new and holder.gang in fleet.fits_when_empty:
                fleet.effort.pause_if_spent()
            if packs:
                return holder
        if has_room:
            unpacked.add(group.shape.key)
            index += 1
        else:
            contenders.discard(group)
    return None


def _can_wait_beside(holder: Holder, earlier: list[Holder]) -> bool:
    """Room that it could not have before they are done would be held for nothing."""
    lane, demands = holder.group.shape.lane(), [each.choice.demand for each in earlier]
    return not any(lane.crosses(each.group.shape.lane()) for each in earlier) and all(
        amount + sum([demand.get(account, 0) for demand in demands]) <= account.ceiling
        for account, amount in holder.choice.demand.items()
    )
