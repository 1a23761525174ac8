"""How a queue goes on its tournament's waitlist: when it may have an offer, and how good a one.

Both may be too hopeful, which costs a look, but never too strict. They hold for as long as the
queue's own line and use stay as they are.
"""

from operator import le

from berth.engine.admission.flavors import may_choose_otherwise
from berth.engine.admission.rules.quota import has_quota
from berth.engine.admission.search import Plan
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account
from berth.engine.quota.gauges import Unused
from berth.engine.support.conditions import ALWAYS, NEVER, Condition, all_of, any_of, at_least
from berth.engine.support.waitlist import Key
from berth.engine.workloads.line import Wait
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import Choice
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.workload import Workload


def prospects(state: State, queue: QueueState, head: Plan | None) -> list[Wait]:
    """A head that is sure of its place hides its other flavors and the rest of its line, until
    it may lose that place.

    Where victims count, what the head and those behind it need costs more to work out than the
    one look that it could save.
    """
    found: list[Wait] = []
    last: Wait | None = None
    first = settled = falters = None
    sure_until = None if head is None else _sure_until(head)
    if head is not None and sure_until is not None:
        first = head.request.workload
        settled = first if head.request.shape.only else None
        until = ALWAYS if queue.may_preempt else has_quota(head.request, head.choice)
        last = first, head.choice.demand, until
        found.append((first, head.choice.demand, until.shared()))
    for wait in queue.line.waits():
        workload, demand, until = wait
        if (workload is settled and not queue.line.is_long()) or (last and _covers(last, wait)):
            continue
        is_hidden = first is not None and workload.rank >= first.rank
        if (condition := ALWAYS if is_hidden and queue.may_preempt else until.shared()) is NEVER:
            continue
        if is_hidden and head is not None and sure_until is not None:
            falters = falters or any_of([*_refusals(state, head), sure_until.shared()])
            condition = all_of([falters, condition])
        elif first is None:
            last = wait
        found.append((workload, demand, condition))
    return found


def entries(queue: QueueState, waits: list[Wait]) -> list[tuple[Key, Condition]]:
    """The best keys that their offers could have, as `order.key_of` gives them."""
    found: list[tuple[Key, Condition]] = []
    for workload, demand, condition in waits:
        rank = workload.rank
        if queue.parent is None:
            found.append(((0, 0, rank), condition))
        elif queue.scope.fair:
            is_over, share = queue.standing_with(demand)
            found.append(((is_over, share, rank), condition))
        else:
            for account, amount in demand.items():
                if amount > account.total - account.used and _must_borrow(
                    queue, workload, account, amount
                ):
                    found += _by_level(queue, account, amount, rank, condition)
                    break
            else:
                found.append(((0, 0, rank), condition))
    return found


def needs_no_loan(choice: Choice | None) -> bool:
    if choice is None:
        return False
    for account, amount in choice.demand.items():  # noqa: SIM110 (a generator costs twice as much)
        if amount > account.total - account.used:
            return False
    return True


def _sure_until(head: Plan) -> Condition | None:
    """When it may take other flavors, though no rule refuses it. None if it is not sure now."""
    request, queue = head.request, head.request.queue
    if type(queue.line) is UserLine or head.victims or request.shape.slack:
        return None
    if request.pool.is_timed(queue.scope):
        return None
    if not request.shape.has_choices:
        return NEVER
    condition = may_choose_otherwise(request, head.choice)
    return None if condition.is_met() else condition


def _refusals(state: State, head: Plan) -> list[Condition]:
    return [rule.may_refuse(head.request, head.choice) for rule in state.rules]


def _covers(one: Wait, other: Wait) -> bool:
    """Whether `one` is due whenever `other` is, and with a key that is no worse."""
    return (
        one[2].form == other[2].form
        and one[0].rank <= other[0].rank
        and all(map(le, one[2].thresholds, other[2].thresholds))
        and list(one[1]) == list(other[1])
        and all(map(le, one[1].values(), other[1].values()))
    )


def _must_borrow(queue: QueueState, workload: Workload, account: Account, amount: int) -> bool:
    if not queue.may_preempt:
        return True
    return amount > account.unused() + account.evictable(
        queue.highest_own_victim(workload.priority)
    )


def _by_level(
    queue: QueueState, account: Account, amount: int, rank: int, condition: Condition
) -> list[tuple[Key, Condition]]:
    """An entry for each cohort that could lend the amount. Victims could make room in any."""
    found: list[tuple[Key, Condition]] = []
    above, lacking = account.parent, amount - account.kept
    while above is not None:
        key = above.member.height, 0, rank
        if queue.may_preempt or above.parent is None:
            found.append((key, condition))
            break
        found.append((key, all_of([condition, at_least(Unused(above), lacking)])))
        lacking -= above.kept
        above = above.parent
    return found
