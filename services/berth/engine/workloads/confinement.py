"""Where one workload's pods may go now, which is less than its shape says, or more.

It keeps off nodes whose maintenance it would run into and nodes that it has reason to doubt, and
it stops insisting on a preferred level once it has waited for that.
"""

from collections.abc import Iterator

from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.when_empty import has_room_when_empty, packs_when_empty
from berth.engine.workloads.shape import Choice, Shape
from berth.engine.workloads.workload import Workload

_NOTHING: frozenset[str] = frozenset()
# After so many retries, the fault is more likely its own than any node's.
_TRUSTED_RETRIES = 3
_MAX_NEIGHBOURS, _NODES_A_NEIGHBOUR = 8, 10
_LAST_FAILURES = 2


def gang_of(
    fleet: Fleet, workload: Workload, shape: Shape, choice: Choice, now: int
) -> Gang | None:
    """Its pods, if they are to be placed and started now."""
    if (gang := choice.gang) is None:
        return None
    may_avoid = workload.avoid_nodes or fleet.suspects.resting
    if not (may_avoid or workload.waited or fleet.index.matcher.closings):
        return gang
    avoids = avoided(fleet, workload, shape) if may_avoid else _NOTHING
    return fleet.variant(gang, workload.waited, avoids, fleet.outlasted(workload.release_by(now)))


def avoided(fleet: Fleet, workload: Workload, shape: Shape) -> frozenset[str]:
    """The most that it can keep off, and still have nodes that could hold it."""
    for names in _doubted(fleet, workload):
        for choice in shape.choices if names else ():
            assert choice.gang is not None
            gang = fleet.variant(choice.gang, workload.waited, names)
            if has_room_when_empty(fleet, gang) and packs_when_empty(fleet, gang):
                return names
    return _NOTHING


def _doubted(fleet: Fleet, workload: Workload) -> Iterator[frozenset[str]]:
    suspects, failed_on = fleet.suspects, workload.avoid_nodes
    if failed_on and workload.retries < _TRUSTED_RETRIES and workload.waited < fleet.avoid_for:
        own, matcher = frozenset(failed_on), fleet.index.matcher
        if len(own) > 1 and (reach := len(matcher.open) // _NODES_A_NEIGHBOUR):
            # Nodes that are alike go by name, and neighbours tend to share a rack and its faults.
            reach = min(reach, _MAX_NEIGHBOURS)
            beside = [matcher.beside(name, reach) for name in failed_on[-_LAST_FAILURES:]]
            yield own.union(suspects.names, *beside)
        yield own | suspects.names
        yield own
        yield frozenset(failed_on[-1:])
    yield suspects.resting_for(workload.owner())
