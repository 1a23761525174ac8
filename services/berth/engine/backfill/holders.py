"""Whom a queue holds room for: its first that could ever fit, and the first after anything else."""

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.when_empty import has_room_when_empty, packs_when_empty
from berth.engine.workloads.confinement import gang_of
from berth.engine.workloads.contenders import Contenders
from berth.engine.workloads.line import Line
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import Choice, Lane
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.workload import Group

# To find that a gang of unlike pods does not pack takes a search, so only so many are passed over.
_MAX_UNPACKED_SHAPES = 4
_MAX_LANES, _MAX_HOLDERS = 8, 4
# A line that keeps its users apart has no index of lanes, so it is searched this far for them.
_MAX_USER_GROUPS = 16
_RULING_OUT_UNITS = 3


class Holder(Struct):
    group: Group
    # Its smallest size, and within its queue's own quota if it can be.
    choice: Choice
    gang: Gang | None


def holders(fleet: Fleet, queue: QueueState, now: int) -> list[Holder]:
    """In the order of the line."""
    line = queue.line
    firsts = (
        _of_users(fleet, line, now) if isinstance(line, UserLine) else _of_all(fleet, line, now)
    )
    if len(firsts) <= 1:
        return firsts
    chosen: list[Holder] = []
    for holder in sorted(firsts, key=lambda holder: holder.group.first.rank):
        if len(chosen) < _MAX_HOLDERS and _can_wait_beside(holder, chosen):
            chosen.append(holder)
    return chosen


def first_by_score(fleet: Fleet, line: UserLine, now: int) -> Holder | None:
    return next(_that_could_start(fleet, line, line.allowed(), now), None)


def holder_of(fleet: Fleet, line: UserLine, group: Group, now: int) -> Holder | None:
    """If no limit stops it, and it could start on an empty fleet."""
    return (line.allowance(group).is_met() and _packed(fleet, group, now)) or None


def _of_users(fleet: Fleet, line: UserLine, now: int) -> list[Holder]:
    if line.users.spec.line_order == "LeastUsage":
        group = line.groups.get(line.users.lead)
        return [lead] if group and (lead := holder_of(fleet, line, group, now)) else []
    firsts: dict[Lane, Holder] = {}
    found = _that_could_start(fleet, line, line.allowed(oldest_first=True), now)
    for holder in islice(found, 1 if line.is_strict else _MAX_USER_GROUPS):
        firsts.setdefault(holder.group.shape.lane(), holder)
        if len(firsts) == len(line.lanes):
            break
    return list(firsts.values())


def _that_could_start(
    fleet: Fleet, line: UserLine, groups: Iterator[Group], now: int
) -> Iterator[Holder]:
    unpacked: set[Hashable] = set()
    for group in groups:
        if holder := _packed(fleet, group, now):
            yield holder
        elif line.is_strict:
            return
        elif holder is None:
            line.rule_out(group)
            fleet.effort.units += _RULING_OUT_UNITS
            fleet.effort.pause_if_spent()
        else:
            unpacked.add(group.shape.key)
            if len(unpacked) > _MAX_UNPACKED_SHAPES:
                return


def _of_all(fleet: Fleet, line: Line, now: int) -> list[Holder]:
    contenders, firsts, lanes = line.contenders(fleet.effort), [], 0
    unpacked: set[Hashable] = set()
    while lanes < min(len(contenders.heads), _MAX_LANES):
        head = contenders.heads[lanes]
        if (choices := head.shape.choices) and choices[0].gang is None:  # No node need have room.
            firsts.append(Holder(head, choices[0], None))
            lanes += 1
            continue
        if next(_with_room(fleet, head, now), None) is None:
            _rule_out(fleet, contenders, head)
            continue
        lanes += 1
        if first := _first_that_packs(fleet, contenders, head, unpacked, now):
            firsts.append(first)
    return firsts


def _rule_out(fleet: Fleet, contenders: Contenders, group: Group) -> None:
    contenders.discard(group)
    fleet.effort.units += _RULING_OUT_UNITS
    if contenders.heads:  # A strict line has one contender, and forgets that it was ruled out.
        fleet.effort.pause_if_spent()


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
        if holder := _packed(fleet, group := lane[index], now):
            return holder
        if holder is None:
            _rule_out(fleet, contenders, group)
        else:
            unpacked.add(group.shape.key)
            index += 1
    return None


def _packed(fleet: Fleet, group: Group, now: int) -> Holder | Literal[False] | None:
    """None if an empty fleet would lack the room, and False if its pods would not pack."""
    found: Literal[False] | None = None
    for holder in _with_room(fleet, group, now):
        if holder.gang is None:
            return holder
        is_new = holder.gang not in fleet.fits_when_empty
        found, packs = False, packs_when_empty(fleet, holder.gang)
        if is_new and holder.gang in fleet.fits_when_empty:
            fleet.effort.pause_if_spent()
        if packs:
            return holder
    return found


def _can_wait_beside(holder: Holder, earlier: list[Holder]) -> bool:
    """Room that it could not have before they are done would be held for nothing."""
    lane, demands = holder.group.shape.lane(), [each.choice.demand for each in earlier]
    return not any(lane.crosses(each.group.shape.lane()) for each in earlier) and all(
        amount + sum([demand.get(account, 0) for demand in demands]) <= account.ceiling
        for account, amount in holder.choice.demand.items()
    )
