"""A user's limits in a queue, and the budgets above a workload."""

from berth.engine.admission.request import Request
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.quota.usage import HOUR
from berth.engine.support.conditions import ALWAYS, NEVER, Condition, all_of
from berth.engine.workloads.shape import Choice
from berth.engine.workloads.users import HoursLeft, ResourceLeft
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.hours import hours_in_words, rounded_hours
from berth.model.quantity import MILLI, format_amount
from berth.model.status import WaitReason
from berth.model.timetext import format_duration


class Allowances(Rule):
    """The lines that this concerns keep users, limits and priorities apart by themselves."""

    reasons = WaitReason.USER_LIMIT, WaitReason.OVER_BUDGET

    def applies(self, config: Config) -> bool:
        return any(queue.per_user or queue.budget for queue in config.queues.values()) or any(
            cohort.budget for cohort in config.cohorts.values()
        )

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        if not (unmet := _unmet(request, choice.counts)):
            return None
        return Blocked(self.reasons[isinstance(unmet[0].form, HoursLeft)], all_of(unmet))

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        users = request.queue.users
        return ALWAYS if users and users.ledgers else NEVER

    def explain(self, request: Request, explanation: Explanation) -> Words:
        queue, users = request.queue.name, request.queue.users
        unmet = _unmet(request, request.shape.least)
        if users is None or not unmet:
            return Words("at the size that would fit, it is over a limit or a budget")
        gauge, need = next(unmet[0].terms())
        if isinstance(gauge, HoursLeft):
            return _over_budget(request, gauge, need, explanation)
        who = request.workload.spec.user or "work with no user"
        raise_it = [f"Raise perUser on {queue}."]
        if not isinstance(gauge, ResourceLeft):
            most = users.limits.max_running
            return Words(f"{who} may run {most:,} at a time in {queue}, and does", [], raise_it)
        limit = users.limits.max_resources[gauge.resource]
        answer = (
            f"it needs {gauge.resource} {format_amount(need)}, and {who} holds "
            f"{format_amount(limit - gauge.read())} of the {format_amount(limit)} that one user may"
        )
        return Words(answer, ["Submit it with smaller requests."] * (need > limit), raise_it)


def _unmet(request: Request, counts: list[int]) -> list[Condition]:
    users = request.queue.users
    return (
        [c for c in users.allowances(request.workload, counts) if not c.is_met()] if users else []
    )


def _over_budget(request: Request, gauge: HoursLeft, need: int, explanation: Explanation) -> Words:
    ledger, unit = gauge.ledger, HOUR * MILLI
    whose = f"{'cohort' if ledger.subject.is_cohort else 'queue'} {ledger.subject.name}"
    field = "hours" if gauge.user is None else "perUserHours"
    budget = "budget" if gauge.user is None else "budget for each user"
    answer = (
        f"by its limit it needs {hours_in_words({gauge.resource: need / unit})}, and the {budget} "
        f"of {whose} lacks {rounded_hours(gauge.resource, (need - gauge.read()) / unit)} of them"
    )
    explanation.budget_renews = False
    if need > ledger.hours(gauge.user)[gauge.resource] * HOUR:
        answer += ". That is more than a whole period has"
    elif length := ledger.length():
        explanation.budget_renews = True
        clock = explanation.time + request.pool.counters.clock_offset
        answer += (
            f". The period ends in {format_duration(ledger.period_at(clock) + length - clock)}"
        )
    return Words(answer, ["Submit it with a shorter limit."], [f"Raise budget.{field} on {whose}."])
