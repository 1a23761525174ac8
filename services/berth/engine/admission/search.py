"""Finds a way to start one workload: pod counts, flavors, nodes and victims, decided together."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from berth.engine.admission.backfilling import Backfilling
from berth.engine.admission.flavors import Assignment, FlavorSearch
from berth.engine.admission.preemption import Victims, VictimSearch, find_victims, has_own_victims
from berth.engine.admission.request import Request
from berth.engine.fleet.dry_run import DryRun
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.node import NO_ROOM
from berth.engine.fleet.placement import Overlay, Placement, Placer
from berth.engine.support.budget import Budget
from berth.engine.workloads.shape import MAX_COMBINATIONS, Choice
from berth.engine.workloads.workload import Workload
from berth.model.status import WaitReason

NO_VICTIMS: Victims = {}


class Plan(Struct):
    request: Request
    choice: Choice
    level: int
    victims: Victims
    # Most plans lose to another, so the nodes of one that needs no victims are chosen only then.
    nodes: Placement | Placer | None = None
    # How many running workloads were looked at.
    candidates: int = 0
    # The units of work that its search took.
    cost: int = 0

    def placement(self) -> Placement | None:
        return self.nodes.placement() if isinstance(self.nodes, Placer) else self.nodes


class Unplaced(Struct):
    """Flavors that had the quota, but no nodes."""

    choice: Choice
    gang: Gang
    pod_set: int
    fitted: int
    held: Overlay


class Search:
    def __init__(self, request: Request, budget: Budget, permits: Callable[[Choice], bool]) -> None:
        """A choice that has a plan, but that `permits` refuses, gives way to the next."""
        self._request = request
        self._fleet = request.pool.fleet
        self._budget = budget
        self._permits = permits
        self._backfilling = Backfilling(request) if request.queue.scope.holding_trees else None
        self.flavors = FlavorSearch(request, self._backfilling, budget)
        self.unplaced: list[Unplaced] = []
        # The largest so far, which is all there is if the budget runs out.
        self.best: Plan | None = None

    def largest(self) -> Plan | None:
        """The plan at the largest size that has one. It evicts others rather than shrink."""
        shape = self._request.shape
        self.best = self.at(shape.counts)
        low, high = 0, shape.slack + 1 if shape.slack and not self.best else 0
        while low < high:
            step = (low + high) // 2
            if plan := self.at(shape.counts_at(step)):
                self.best, high = plan, step
            else:
                low = step + 1
        return self.best

    def at(self, counts: list[int]) -> Plan | None:
        plan, backfilling = self._first(counts), self._backfilling
        if plan and backfilling and (lender := backfilling.lender) and self._must_wait(plan):
            # A plan that counts on ending in time must start now, not after others have left.
            backfilling.counts_on_ending = False
            plan = self._first(counts)
            backfilling.counts_on_ending, backfilling.holder = True, None if plan else lender
        return plan

    def _first(self, counts: list[int]) -> Plan | None:
        self.flavors.graded, self.unplaced = [], []
        if self._backfilling is not None:
            self._backfilling.holder = None
        plans = self._with_nodes(counts) if self._request.pool.placing else self._in_quota(counts)
        return next((plan for plan in plans if self._permits(plan.choice)), None)

    def holder(self) -> Workload | None:
        return self._backfilling.holder if self._backfilling else None

    def reason(self) -> WaitReason:
        """Why it found nothing at the size that it tried last, which was the smallest."""
        if self.holder():
            return WaitReason.RESERVED_FOR_OTHER
        if not self.unplaced:
            return WaitReason.INSUFFICIENT_QUOTA
        together = [each.gang for each in self.unplaced if each.gang.keeps_together()]
        if any(self._placer({}).fits(gang.scattered()) for gang in together):
            return WaitReason.NO_UNIFORM_DOMAIN
        return WaitReason.NO_NODE_FITS

    def speaks_for_later_ones(self) -> bool:
        """Its place in line can draw it to a flavor that one with fewer rights would pass by."""
        was_ahead = self._backfilling is not None and self._backfilling.was_ahead
        return not (self._request.shape.has_choices and (was_ahead or self.flavors.found_victims))

    def _must_wait(self, plan: Plan) -> bool:
        if plan.victims or not self._request.queue.scope.leaving:
            return bool(plan.victims)
        demand = plan.choice.demand
        return not all(account.present.fits(amount) for account, amount in demand.items()) or any(
            node.leaving for loads in plan.placement() or () for node in loads
        )

    def _in_quota(self, counts: list[int]) -> Iterator[Plan]:
        for assignment in self._assignments(counts):
            if assignment is None or (victims := self._victims_for_quota(assignment)) is None:
                return
            choice, candidates = assignment.choice, self.flavors.candidates
            yield Plan(self._request, choice, assignment.level, victims, None, candidates)

    def _victims_for_quota(self, assignment: Assignment) -> Victims | None:
        if not assignment.short:
            return NO_VICTIMS
        return self.flavors.victims_for(assignment.choice.demand, assignment.short)

    def _with_nodes(self, counts: list[int]) -> Iterator[Plan]:
        """A flavor that has quota but no nodes gives way to the next."""
        eager = self._request.queue.spec.flavor_fungibility.when_can_preempt == "MayStopSearch"
        needy: list[tuple[Assignment, Gang, Overlay]] = []
        for assignment in filter(None, self._assignments(counts)):
            gang = self._request.gang_of(assignment.choice)
            assert gang is not None
            held = self._backfilling.held_nodes(assignment.level) if self._backfilling else {}
            if not assignment.short and (plan := self._place(assignment, gang, held)):
                yield plan
            elif not eager:
                needy.append((assignment, gang, held))
            elif plan := self._preempt(assignment, gang, held):
                yield plan
        for assignment, gang, held in needy:
            if plan := self._preempt(assignment, gang, held):
                yield plan

    def _assignments(self, counts: list[int]) -> Iterator[Assignment | None]:
        """The flavor search's choice, then its choices without each flavor that it took."""
        shape = self._request.shape
        bans: list[frozenset[tuple[int, str]]] = [frozenset()]
        for banned in bans:
            yield (assignment := self.flavors.assign(counts, banned))
            if assignment is None or not shape.has_choices:
                continue
            # The pod set that found no nodes is the first to try another flavor.
            stuck = self.unplaced[-1].pod_set if self.unplaced else 0
            for index in sorted(range(len(counts)), key=lambda index: index != stuck):
                groups = shape.sets[index].groups
                for option, options in zip(assignment.choice.picks[index], groups, strict=True):
                    wider = banned | {(index, option.name)}
                    if len(options) > 1 and len(bans) < MAX_COMBINATIONS and wider not in bans:
                        bans.append(wider)

    def _place(self, assignment: Assignment, gang: Gang, held: Overlay) -> Plan | None:
        for earlier in self.unplaced:
            if earlier.gang == gang and not (held or earlier.held):  # Other flavors, same nodes.
                self.unplaced.append(replace(earlier, choice=assignment.choice))
                return None
        for placer in _placers(self._request, held, self._budget):
            if placer.fits(gang):
                return Plan(self._request, assignment.choice, assignment.level, NO_VICTIMS, placer)
        self.unplaced.append(
            Unplaced(assignment.choice, gang, placer.stuck_at, placer.fitted, held)
        )
        if held and self._backfilling is not None and self._placer({}).fits(gang):
            self._backfilling.holder = self._backfilling.node_holder
        return None

    def _placer(self, overlay: Overlay) -> Placer:
        return Placer(self._fleet, overlay, self._budget)

    def _preempt(self, assignment: Assignment, gang: Gang, held: Overlay) -> Plan | None:
        """Victims that free both the quota and the nodes."""
        request, demand = self._request, assignment.choice.demand
        reclaims = request.queue.spec.preemption.reclaim_within_cohort != "Never"
        if not request.may_preempt() or not (reclaims or has_own_victims(request).is_met()):
            return None
        if self._victims_for_quota(assignment) is None:
            return None
        short = assignment.short or [slot for slot, amount in demand.items() if amount]
        search = VictimSearch(request, demand, short, self._budget, DryRun(self._fleet, gang, held))
        if victims := find_victims(search):
            level, placement = assignment.level, search.placement
            return Plan(request, assignment.choice, level, victims, placement, search.tried)
        if assignment.short:
            self._place(assignment, gang, held)  # Only to record where it had no nodes.
        return None


def placed(request: Request, choice: Choice, level: int) -> Plan | None:
    """For one pod set that has its quota, while no room is held. It only has to be counted."""
    gang = request.gang_of(choice)
    assert gang is not None
    for placer in _placers(request, {}, None):
        if placer.fits(gang):
            return Plan(request, choice, level, NO_VICTIMS, placer)
    return None


def _placers(request: Request, held: Overlay, budget: Budget | None) -> Iterator[Placer]:
    """First away from failures, then where nobody has yet to leave, then anywhere."""
    fleet, avoid = request.pool.fleet, request.workload.avoid_nodes
    own = [fleet.nodes[name] for name in avoid if name in fleet.nodes] if avoid else None
    if avoided := own or fleet.suspects.last_choice:
        yield Placer(fleet, {**held, **dict.fromkeys(avoided, NO_ROOM)}, budget)
    if request.queue.scope.leaving:
        settled = {node: room.overlap(node.settled_room()) for node, room in held.items()}
        yield Placer(fleet, settled, budget, settled=True)
    yield Placer(fleet, held, budget)
