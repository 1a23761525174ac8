"""A workload needs its quota: free, or held by work that it may evict."""

from berth.engine.admission.preemption import (
    has_own_victims,
    may_reclaim,
    may_seek_victims,
    own_victims_up_to,
)
from berth.engine.admission.request import Request
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.quota.accounts import UNLIMITED, Account, fits
from berth.engine.quota.gauges import Free, Headroom
from berth.engine.support.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    all_of,
    any_of,
    at_least,
    below,
)
from berth.engine.workloads.shape import Choice
from berth.model.explanation import Explanation, QuotaFinding
from berth.model.quantity import format_amount
from berth.model.status import WaitReason


def has_quota(request: Request, choice: Choice) -> Condition:
    """Met whenever a search could find the quota. Whether victims really suffice, it finds out."""
    queue = request.queue
    if queue.catalog.shares_fleet:
        return ALWAYS
    free = [Condition(Free(account), (n,)) for account, n in choice.demand.items() if n]
    if not queue.may_preempt:
        return free[0] if len(free) == 1 else all_of(free)

    wanted = [(account, amount) for account, amount in choice.demand.items() if amount]
    own, reclaim = has_own_victims(request), may_reclaim(request, choice.demand)
    highest = [own_victims_up_to(request, account) for account, _ in wanted]
    slots = list(zip(wanted, highest, strict=True))
    freed = all_of([at_least(Free(account, up_to), n) for (account, n), up_to in slots])
    if queue.spec.preemption.within_queue == "LowerOrNewerEqualPriority":
        freed = any_of([all_of(free), all_of([own, freed])])
    limits = [at_least(Headroom(a, up_to), n) for (a, n), up_to in slots if a.cap < UNLIMITED]
    may_seek = [
        any_of([is_free, may_seek_victims(queue, account, amount)])
        for is_free, (account, amount) in zip(free, wanted, strict=True)
    ]
    return all_of([*may_seek, any_of([freed, all_of([*limits, reclaim])])])


def may_be_short(account: Account, amount: int) -> Condition:
    """For an amount that fits: what others' use would have to come to for it not to."""
    lender = account.lender()
    return below(Free(lender), amount - account.spare()) if lender and amount else NEVER


class Quota(Rule):
    reasons = (
        WaitReason.NO_QUOTA_FOR_RESOURCE,
        WaitReason.NO_MATCHING_FLAVOR,
        WaitReason.EXCEEDS_MAX_QUOTA,
        WaitReason.INSUFFICIENT_QUOTA,
    )
    reads = "terms.preemptible", "preempted_at"

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        if fits(choice.demand) or (until := has_quota(request, choice)).is_met():
            return None
        return Blocked(WaitReason.INSUFFICIENT_QUOTA, until)

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        if request.queue.catalog.shares_fleet:
            return NEVER
        return any_of([may_be_short(account, amount) for account, amount in choice.demand.items()])

    def explain(self, request: Request, explanation: Explanation) -> Words:
        queue = request.queue.name
        if explanation.reason is WaitReason.NO_QUOTA_FOR_RESOURCE:
            names = dict.fromkeys(each.resource or "" for each in having(explanation, "NoQuota"))
            missing = ", ".join(names)
            remedy = f"Add {missing} to the quotas of {queue}, or to settings.ignoredResources."
            return Words(f"queue {queue} has no quota for {missing}", [], [remedy])
        if explanation.reason is WaitReason.NO_MATCHING_FLAVOR:
            first = having(explanation, "NotEligible")[0]
            return Words(
                f"no flavor of {queue} suits it (for {first.flavor}, {first.message})",
                ["Submit it with other tolerations or selectors."],
                [f"Give {queue} a flavor that suits it."],
            )
        if explanation.reason is WaitReason.EXCEEDS_MAX_QUOTA:
            found = having(explanation, "NeverFits")
            together = "its pod sets together exceed the queue's quota"
            answer = f"it {found[0].message}" if found else together
            return Words(answer, ["Submit it with smaller requests."], _more_quota(queue, found))
        if found := having(explanation, "Short") or having(explanation, "NeverFits"):
            answer = f"in flavor {found[0].flavor} it {found[0].message}"
            return Words(answer, [], _more_quota(queue, found))
        return Words("its pod sets do not fit in the free quota together")


def having(explanation: Explanation, verdict: str) -> list[QuotaFinding]:
    return [finding for finding in explanation.quota if finding.verdict == verdict]


def _more_quota(queue: str, findings: list[QuotaFinding]) -> list[str]:
    by_flavor: dict[str | None, dict[str | None, int]] = {}
    for finding in findings:
        by_flavor.setdefault(finding.flavor, {})[finding.resource] = finding.shortfall or 0
    return [
        f"Add {' and '.join(f'{name} {format_amount(more)}' for name, more in lacking.items())} "
        f"to the nominal quota of {queue} in flavor {flavor}."
        for flavor, lacking in by_flavor.items()
    ]
