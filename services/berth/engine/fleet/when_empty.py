"""Whether a gang could ever start on the nodes that are open."""

from berth.engine.fleet.gang import Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.placement import Placer
from berth.engine.support.budget import OverBudget


def has_room_when_empty(fleet: Fleet, gang: Gang) -> bool:
    """Whether there is room enough for each kind of pod taken alone."""
    return all(_has_room(fleet, kind, wanted) for kind, wanted in gang.totals) and all(
        fleet.domains.when_empty(kind).roomiest(kind.locality.required)[0] >= wanted
        for kind, wanted in gang.needs
        if kind.locality
    )


def packs_when_empty(fleet: Fleet, gang: Gang) -> bool:
    """Whether a gang that has room enough would also be placed. Only unlike pods may not be."""
    if len(gang.parts) == 1:
        return True
    verdicts = fleet.fits_when_empty
    if gang not in verdicts:
        empty = {node: node.empty for node in fleet.index.matcher.open.values()}
        try:
            verdicts[gang] = Placer(fleet, empty, fleet.search_budget()).fits(gang)
        except OverBudget:
            verdicts[gang] = False
    return verdicts[gang]


def _has_room(fleet: Fleet, kind: PodKind, wanted: int) -> bool:
    selection = fleet.index.select(kind.anew().constraints)
    for name in kind.constraints.avoids & selection.names:
        wanted += kind.fit(fleet.nodes[name].empty)
    for room, nodes in selection.sizes():
        fleet.effort.units += 1
        if (wanted := wanted - kind.fit(room) * nodes) <= 0:
            return True
    return False
