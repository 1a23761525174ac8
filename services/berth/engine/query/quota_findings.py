"""Puts the flavor search's own record into numbers and words."""

from collections.abc import Iterator

from berth.engine.admission.flavors import Grade, Graded
from berth.engine.admission.request import Request
from berth.engine.quota.accounts import Account
from berth.engine.workloads.queue import QueueState
from berth.model.explanation import QuotaFinding
from berth.model.quantity import Amount, format_amount

_MAX_NAMED = 3


def quota_findings(request: Request, seen: list[Graded]) -> Iterator[QuotaFinding]:
    """For each pod set up to the first that fails: every flavor tried, with its cause."""
    shape, queue = request.shape, request.queue
    # Under placement a slot may have been graded for several choices of flavors.
    graded = {(slot.pod_set, slot.account): slot for slot in reversed(seen)}
    for index, each in enumerate(shape.sets):
        name = each.pods.name
        for resource in each.unquoted:
            message = f"queue {queue.name} has no quota for {resource}"
            yield QuotaFinding(pod_set=name, resource=resource, verdict="NoQuota", message=message)
        for flavor, mismatch in each.ineligible:
            yield QuotaFinding(pod_set=name, flavor=flavor, verdict="NotEligible", message=mismatch)
        for options in () if queue.catalog.shares_fleet else each.groups:
            accounts = (account for option in options for account, _ in option.charges)
            yield from (
                _slot(queue, name, graded[index, a]) for a in accounts if (index, a) in graded
            )


def _slot(queue: QueueState, pod_set: str, slot: Graded) -> QuotaFinding:
    account, amount = slot.account, slot.amount
    free = account.free()
    needs = f"needs {account.resource} {format_amount(amount)}"
    if slot.taken:
        needs += f" with the {format_amount(slot.taken)} of its earlier pod sets"
    finding = QuotaFinding(
        pod_set=pod_set,
        flavor=account.flavor,
        resource=account.resource,
        verdict="Fits",
        message=f"{needs}, and fits",
        request=Amount(amount - slot.taken),
        taken=Amount(slot.taken),
        nominal=Amount(account.nominal),
        used=Amount(account.used),
        free=Amount(max(0, free)),
        ceiling=Amount(account.ceiling),
    )
    if not account.fits(amount):
        finding.shortfall = Amount(amount - free)
    if amount > account.ceiling:
        finding.verdict = "NeverFits"
        finding.message = (
            f"{needs}, but the queue can never have more than {format_amount(account.ceiling)}"
        )
    elif finding.shortfall:
        finding.verdict = "Short"
        left = f"only {format_amount(free)}" if free > 0 else "none"
        finding.message = f"{needs}, but {left} is free: {_where_it_went(queue, account)}"
    elif slot.grade is Grade.HELD:
        finding.verdict, finding.message = "Held", f"{needs}, which is free but held for another"
    elif slot.level:
        borrowed = format_amount(min(amount, amount - account.unused()))
        lender = account.source(amount).member.name
        finding.verdict = "Borrows"
        finding.message = f"{needs}, and fits by borrowing {borrowed} from cohort {lender}"
    return finding


def _where_it_went(queue: QueueState, account: Account) -> str:
    used, nominal = format_amount(account.used), format_amount(account.nominal)
    lent = account.unused() - max(0, account.free())
    borrowers = sorted(other.name for other in queue.scope.borrowers.get(account.root, ()))
    if lent <= 0 or not borrowers:
        return f"the queue uses {used}, and its own quota is {nominal}"
    more = " and others" if len(borrowers) > _MAX_NAMED else ""
    return (
        f"of its own {nominal} the queue uses {used}, and {format_amount(lent)} is lent to "
        f"{', '.join(borrowers[:_MAX_NAMED])}{more}"
    )
