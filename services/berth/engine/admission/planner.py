"""Finds a way to start one workload: pod counts, flavors, nodes and victims, decided together."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from berth.engine.admission.flavors import Assignment, FlavorSearch, Grade
from berth.engine.admission.preemption import Trial, Victims, find_victims
from berth.engine.backfill.holds import Guard
from berth.engine.fleet.clearing import Clearing
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.node import NO_ROOM
from berth.engine.fleet.placement import Overlay, Placement, Placer
from berth.engine.lifecycle.state import State
from berth.engine.workloads.shape import MAX_COMBINATIONS, Shape
from berth.engine.workloads.workload import Workload
from berth.model.state import Grant
from berth.model.status import WaitReason

_NO_VICTIMS: Victims = {}


class Plan(NamedTuple):
    workload: Workload
    shape: Shape
    assignment: Assignment
    victims: Victims
    placement: Placement | None = None
    # How many running workloads, and how many nodes, were looked at.
    candidates: int = 0
    evaluated: int = 0
    # Known at once for a plain plan. Others' are worked out if they are carried out.
    grants: tuple[Grant, ...] | None = None


class Misfit(NamedTuple):
    """Flavors that had the quota, but no nodes."""

    assignment: Assignment
    gang: Gang
    pod_set: int
    fitted: int
    held: Overlay


def plain_plan(workload: Workload, shape: Shape) -> Plan | None:
    """What `Planner` would find in the commonest case, for a fraction of the cost.

    There is one way to run, no node to choose and no hold to respect, and it fits.
    """
    if shape.only_way is None or workload.queue.scope.holding_trees:
        return None
    picks, demand, grants = shape.only_way
    level = 0
    for account, amount in demand.items():
        if amount and amount > account.free():
            return None
        if account.used + amount > account.total:
            level = max(level, account.level(amount))
    assignment = Assignment(shape.counts, picks, demand)
    assignment.level = level
    return Plan(workload, shape, assignment, _NO_VICTIMS, None, 0, 0, grants)


class Planner:
    def __init__(self, state: State, workload: Workload, shape: Shape) -> None:
        self._state = state
        self.workload = workload
        self.shape = shape
        self.guard = Guard(state, workload) if workload.queue.scope.holding_trees else None
        # It chose victims, lost its own place, and nothing else has happened since. To let it
        # choose again could make workloads trade places for ever.
        self.is_barred = workload.preempted_at == state.counters.turnover
        self.flavors = FlavorSearch(workload, shape, state.now, self.guard, not self.is_barred)
        self.misfits: list[Misfit] = []

    def plan(self) -> Plan | None:
        """The largest size that has a plan. A workload evicts others rather than shrink."""
        shape = self.shape
        if shape.hopeless:
            return None
        full = self._plan_at(shape.counts)
        if full or not shape.slack:
            return full
        plans: dict[int, Plan | None] = {}

        def has_plan(step: int) -> bool:
            plans[step] = self._plan_at(shape.counts_at(step))
            return plans[step] is not None

        return plans.get(bisect_left(range(shape.slack + 1), True, key=has_plan))

    def reason(self) -> WaitReason:
        """Why `plan` found nothing. The size that it tried last was the smallest."""
        if self.shape.hopeless:
            return self.shape.hopeless
        if self.guard is not None and self.guard.holder is not None:
            return WaitReason.RESERVED_FOR_OTHER
        if not self.misfits:
            return WaitReason.INSUFFICIENT_QUOTA
        if self.shape.uniformity_label is not None and any(
            Placer(self._state.fleet, {}).place(Gang(misfit.gang.parts, None))
            for misfit in self.misfits
        ):
            return WaitReason.NO_UNIFORM_DOMAIN
        return WaitReason.NO_NODE_FITS

    def others_of_its_shape_may_fare_better(self) -> bool:
        """A hope of victims can draw it to a flavor that one without that hope would pass by."""
        grades = (Grade.RECLAIM, Grade.PREEMPT)
        return self.is_barred or (
            self.guard is None
            and self.shape.has_choices
            and any(slot.grade in grades for slot in self.flavors.graded)
        )

    def _plan_at(self, counts: list[int]) -> Plan | None:
        self.flavors.graded, self.misfits = [], []
        if self.guard is not None:
            self.guard.holder = None
        if self._state.placing:
            plan = self._plan_with_nodes(counts)
        elif assignment := self.flavors.assign(counts):
            victims = self._victims_for_quota(assignment)
            if victims is None:
                return None
            plan = Plan(
                self.workload, self.shape, assignment, victims, None, self.flavors.candidates
            )
        else:
            return None
        if plan and self.guard is not None and not self.guard.confirms(plan):
            return None
        return plan

    def _victims_for_quota(self, assignment: Assignment) -> Victims | None:
        if not assignment.short:
            return {}
        return self.flavors.victims_for(assignment.demand, assignment.short)

    def _plan_with_nodes(self, counts: list[int]) -> Plan | None:
        """A flavor that has quota but no nodes gives way to the next."""
        eager = self.workload.queue.spec.flavor_fungibility.when_can_preempt == "MayStopSearch"
        needy: list[tuple[Assignment, Gang, Overlay]] = []
        for assignment in self._assignments(counts):
            gang = self.shape.gang(assignment.picks, counts)
            held = self.guard.held_nodes(assignment.level) if self.guard else {}
            if not assignment.short and (plan := self._place(assignment, gang, held)):
                return plan
            if eager and (plan := self._preempt(assignment, gang, held)):
                return plan
            needy.append((assignment, gang, held))
        return None if eager else next(filter(None, starmap(self._preempt, needy)), None)

    def _assignments(self, counts: list[int]) -> Iterator[Assignment]:
        """The flavor search's choice, then its choices without each flavor that it took."""
        bans: list[frozenset[tuple[int, str]]] = [frozenset()]
        for banned in bans:
            if assignment := self.flavors.assign(counts, banned):
                yield assignment
                if not self.shape.has_choices:
                    return
                # The pod set that found no nodes is the first to try another flavor.
                stuck = self.misfits[-1].pod_set if self.misfits else 0
                for index in sorted(range(len(counts)), key=lambda index: index != stuck):
                    groups = self.shape.asks[index].groups
                    for option, options in zip(assignment.picks[index], groups, strict=True):
                        wider = banned | {(index, option.name)}
                        if len(options) > 1 and wider not in bans and len(bans) < MAX_COMBINATIONS:
                            bans.append(wider)

    def _place(self, assignment: Assignment, gang: Gang, held: Overlay) -> Plan | None:
        fleet, workload = self._state.fleet, self.workload
        for misfit in self.misfits:
            if misfit.gang == gang and not (held or misfit.held):  # Other flavors, the same nodes.
                self.misfits.append(misfit._replace(assignment=assignment))
                return None
        placers = [Placer(fleet, held)]
        if workload.queue.scope.leaving:
            settled = {node: room.overlap(node.settled_room()) for node, room in held.items()}
            placers.insert(0, Placer(fleet, settled, settled=True))
        if avoided := [fleet.nodes[name] for name in workload.avoid_nodes if name in fleet.nodes]:
            placers.insert(0, Placer(fleet, {**held, **dict.fromkeys(avoided, NO_ROOM)}))
        for placer in placers:
            if placement := placer.place(gang):
                return Plan(workload, self.shape, assignment, {}, placement, 0, placer.evaluated)
        self.misfits.append(Misfit(assignment, gang, placer.stuck_at, placer.fitted, held))
        if held and self.guard is not None and Placer(fleet, {}).place(gang):
            self.guard.blame_node_holder()
        return None

    def _preempt(self, assignment: Assignment, gang: Gang, held: Overlay) -> Plan | None:
        """Victims that free both the quota and the nodes."""
        workload, queue = self.workload, self.workload.queue
        reclaims = queue.spec.preemption.reclaim_within_cohort != "Never"
        if self.is_barred or not (reclaims or queue.may_have_own_victims(workload.priority)):
            return None
        if self._victims_for_quota(assignment) is None:
            return None
        short = assignment.short or [slot for slot, amount in assignment.demand.items() if amount]
        clearing = Clearing(self._state.fleet, gang, held)
        trial = Trial(workload, assignment.demand, short, self._state.now, clearing)
        if victims := find_victims(trial):
            return Plan(workload, self.shape, assignment, victims, trial.placement, trial.tried)
        if assignment.short:
            self._place(assignment, gang, held)  # Only to record the misfit.
        return None
