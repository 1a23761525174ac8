"""Room that is held for work that has waited long may be used only by what cannot delay it."""

from functools import partial

from berth.engine.admission.backfilling import holds_on
from berth.engine.admission.preemption import own_victims_up_to
from berth.engine.admission.request import Request
from berth.engine.admission.rules.nodes import PodsThatFit, lack_of_room, may_evict
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.backfill.exemptions import (
    OwnHold,
    Position,
    ends_first,
    fits_beside,
    is_ahead,
    spare_rooms,
)
from berth.engine.fleet.gang import PodKind
from berth.engine.fleet.placement import Placer
from berth.engine.quota.accounts import Account
from berth.engine.quota.gauges import Unused
from berth.engine.support.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    Gauge,
    all_of,
    any_of,
    at_least,
)
from berth.engine.workloads.shape import Choice
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.status import WaitReason


class HeldQuota(Rule):
    """Its own queue's hold binds it. The senior hold on a slot does too, where it borrows."""

    reasons = (WaitReason.RESERVED_FOR_OTHER,)
    reads = "runtime_limit", "terms.grace"

    def applies(self, config: Config) -> bool:
        orders = (queue.line_order for queue in config.queues.values())
        return config.settings.reserve_after_seconds is not None or "ShortestEstimate" in orders

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        queue, workload = request.queue, request.workload
        if not queue.scope.holding_trees or queue.catalog.shares_fleet:
            return None
        unmet, holder = [], None
        for account, amount in choice.demand.items():
            if not amount:
                continue
            for position in holds_on(request, account.root, account.parent is not None):
                if (hold := position.find()) is None or account.root not in hold.roots:
                    continue
                if not (is_own := isinstance(position, OwnHold)) and hold.queue is queue:
                    continue
                way_past = any_of(
                    [
                        NEVER if is_own else _needs_no_loan(request, account, amount),
                        is_ahead(position, queue, workload, borrows=True),
                        fits_beside(position, account, amount),
                        ends_first(position, workload),
                    ]
                )
                if not way_past.is_met():
                    unmet.append(way_past)
                    holder = holder or hold.workload
        if holder is None:
            return None
        return Blocked(WaitReason.RESERVED_FOR_OTHER, all_of(unmet), waits_for=holder)

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        return NEVER

    def explain(self, request: Request, explanation: Explanation) -> Words:
        holder = explanation.waits_for[0]
        return Words(
            f"the room that it needs is held for {holder}, which has waited long",
            [f"Submit it with a maxRuntimeSeconds that ends before the latest start of {holder}."],
        )


class HeldNodes(HeldQuota):
    """Its own queue's hold binds it, and the most senior one that lacks only nodes."""

    def applies(self, config: Config) -> bool:
        return super().applies(config) and config.settings.is_placing

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        queue, workload, gang = request.queue, request.workload, request.gang_of(choice)
        if not queue.scope.holding_trees or gang is None:
            return None
        for position in holds_on(request, None):
            if (hold := position.find()) is None:
                continue
            way_past = any_of(
                [
                    self._is_ahead(request, choice, position),
                    ends_first(position, workload),
                    may_evict(request, choice),
                ]
            )
            if way_past.is_met():
                continue
            if room := lack_of_room(request, gang.needs, partial(_PodsBeside, position)):
                until = any_of([way_past, room])
                return Blocked(WaitReason.RESERVED_FOR_OTHER, until, waits_for=hold.workload)
        return None

    def _is_ahead(self, request: Request, choice: Choice, position: Position) -> Condition:
        ahead = partial(is_ahead, position, request.queue, request.workload)
        if isinstance(position, OwnHold):
            return ahead(borrows=True)
        within = [_needs_no_loan(request, account, n) for account, n in choice.demand.items() if n]
        return any_of([ahead(borrows=True), all_of([*within, ahead(borrows=False)])])


def _needs_no_loan(request: Request, account: Account, amount: int) -> Condition:
    if account.parent is None:
        return ALWAYS
    if amount > account.total:
        return NEVER
    return at_least(Unused(account, own_victims_up_to(request, account)), amount)


class _PodsBeside(Gauge, frozen=True):
    """How many pods fit without the room that is held."""

    position: Position
    kind: PodKind
    enough: int

    def read(self) -> int:
        placer = Placer(self.position.holds.fleet, spare_rooms(self.position))
        return placer.count(self.kind, self.enough)

    def shared(self, threshold: int) -> Condition:
        if isinstance(self.position, OwnHold):
            fleet = self.position.holds.fleet
            return at_least(PodsThatFit(fleet, self.kind, self.enough), threshold)
        return at_least(self, threshold)
