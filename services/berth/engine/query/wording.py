"""The sentence that answers "why does it wait?", and what would help, for each reason."""

from collections.abc import Callable

from berth.engine.workloads.workload import Workload
from berth.model.explanation import Explanation, QuotaFinding
from berth.model.quantity import format_amount
from berth.model.status import NodeReason, WaitReason
from berth.model.timetext import format_duration

# The answer, and the remedies.
Words = tuple[str, list[str]]

_NODE_REMEDIES = {
    NodeReason.LOST: "Bring back {nodes} that stopped reporting.",
    NodeReason.CORDONED: "Reopen {nodes} with `berth cordon --undo`.",
    NodeReason.PRESSURE: "Free memory or disk on {nodes} under pressure.",
    NodeReason.TAINT: "Tolerate the taint {key}, which keeps it off {nodes}.",
    NodeReason.NO_UNIFORMITY_LABEL: "Give the label {key} to {nodes} without it.",
}


def word(workload: Workload, explanation: Explanation) -> None:
    reason = explanation.reason
    answer, remedies = "nothing stops it, so the next round will admit it", list[str]()
    if isinstance(reason, WaitReason):
        answer, remedies = _WORDS[reason](workload, explanation)
    explanation.summary = f"{workload.id} is waiting: {answer}."
    explanation.remedies = list(dict.fromkeys(remedies + explanation.remedies))


def _paused(workload: Workload, _: Explanation) -> Words:
    return "the pool is paused", ["Apply a config with settings.paused: false."]


def _stopped(workload: Workload, _: Explanation) -> Words:
    queue = workload.queue
    if queue.retired:
        answer = f"queue {queue.name} was removed from the config"
        return answer, [f"Put {queue.name} back, or cancel it and submit it to another queue."]
    answer = f"queue {queue.name} is stopped ({queue.spec.stop_policy})"
    return answer, [f"Set stopPolicy: None on {queue.name}."]


def _backoff(workload: Workload, explanation: Explanation) -> Words:
    left = format_duration(workload.backoff_until - explanation.time)
    return f"its last attempt stopped unasked, so it rejoins the line in {left}", []


def _behind_head(workload: Workload, explanation: Explanation) -> Words:
    head, queue = explanation.waits_for[0], workload.queue_name
    return f"queue {queue} is StrictFIFO, and {head} must start first", [
        f"Clear the way for {head}, or raise this priority above it with `berth reprioritize`.",
        f"Set queueingStrategy: BestEffortFIFO on {queue}.",
    ]


def _rate_limited(workload: Workload, _: Explanation) -> Words:
    return "there is room, but the pool is at its rate limit", ["Raise settings.rateLimit."]


def _queue_rate_limited(workload: Workload, _: Explanation) -> Words:
    queue = workload.queue_name
    return f"there is room, but {queue} is at its rate limit", [f"Raise the rateLimit of {queue}."]


def _no_quota(workload: Workload, explanation: Explanation) -> Words:
    missing = ", ".join(dict.fromkeys(f.resource or "" for f in _having(explanation, "NoQuota")))
    return f"queue {workload.queue_name} has no quota for {missing}", [
        f"Add {missing} to the quotas of {workload.queue_name}, or to settings.ignoredResources."
    ]


def _no_flavor(workload: Workload, explanation: Explanation) -> Words:
    first = _having(explanation, "NotEligible")[0]
    answer = f"no flavor of {workload.queue_name} suits it (for {first.flavor}, {first.message})"
    return answer, [
        "Submit it with other tolerations or selectors, or give the queue such a flavor."
    ]


def _too_large(workload: Workload, explanation: Explanation) -> Words:
    found = _having(explanation, "NeverFits")
    answer = f"it {found[0].message}" if found else "its pod sets together exceed the queue's quota"
    return answer, [*_more_quota(workload, found), "Submit it with smaller requests."]


def _short(workload: Workload, explanation: Explanation) -> Words:
    found = _having(explanation, "Short") or _having(explanation, "NeverFits")
    if not found:
        return "its pod sets do not fit in the free quota together", []
    return f"in flavor {found[0].flavor} it {found[0].message}", _more_quota(workload, found)


def _no_node(workload: Workload, explanation: Explanation) -> Words:
    best = max(explanation.node_findings, key=lambda finding: finding.fitted)
    remedies = [
        _NODE_REMEDIES[group.reason].format(key=group.key, nodes=_count(group.nodes, "node"))
        for group in best.excluded
        if group.reason in _NODE_REMEDIES
    ]
    if not best.total:
        return "no node has reported yet", ["Start `berth agent` on a machine."]
    if best.fitted:
        answer = f"only {best.fitted} of the {best.needed} pods that it needs have a node"
        remedies.append(f"Submit it with minCount: {best.fitted}.")
    elif any(group.reason is NodeReason.INSUFFICIENT for group in best.excluded):
        answer = "no node has room for its pods now"
    else:
        explanation.preemption, explanation.remedies = None, []
        too_small = [group.key for group in best.excluded if group.reason is NodeReason.TOO_SMALL]
        remedies += [f"Ask for less {key} in each pod, and for more pods." for key in too_small]
        answer = "no open node could take its pods, even if it were empty"
        return answer, [*remedies, "Add nodes that suit it."]
    has_quota = not workload.queue.shares_fleet and not _having(explanation, "Short")
    return "quota allows it, but " * has_quota + answer, [*remedies, "Add nodes that suit it."]


def _no_domain(workload: Workload, explanation: Explanation) -> Words:
    label = workload.spec.uniformity_label
    return f"its pods fit on the nodes, but not on nodes with one value of {label}", [
        f"Submit it without uniformityLabel: {label}, or with fewer pods."
    ]


def _reserved(workload: Workload, explanation: Explanation) -> Words:
    holder = explanation.waits_for[0]
    return f"the room that it needs is held for {holder}, which has waited long", [
        f"Submit it with a maxRuntimeSeconds that ends before the latest start of {holder}."
    ]


def _awaiting(workload: Workload, explanation: Explanation) -> Words:
    leaving = _count(len(explanation.waits_for), "evicted workload")
    return f"its room is kept for it, and it starts as soon as {leaving} can let go", []


def _having(explanation: Explanation, verdict: str) -> list[QuotaFinding]:
    return [finding for finding in explanation.quota if finding.verdict == verdict]


def _more_quota(workload: Workload, findings: list[QuotaFinding]) -> list[str]:
    by_flavor: dict[str | None, dict[str | None, int]] = {}
    for finding in findings:
        by_flavor.setdefault(finding.flavor, {})[finding.resource] = finding.shortfall or 0
    return [
        f"Add {' and '.join(f'{name} {format_amount(more)}' for name, more in lacking.items())} "
        f"to the nominal quota of {workload.queue_name} in flavor {flavor}."
        for flavor, lacking in by_flavor.items()
    ]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


_WORDS: dict[WaitReason, Callable[[Workload, Explanation], Words]] = {
    WaitReason.PAUSED: _paused,
    WaitReason.QUEUE_STOPPED: _stopped,
    WaitReason.BACKOFF: _backoff,
    WaitReason.BEHIND_HEAD: _behind_head,
    WaitReason.RATE_LIMITED: _rate_limited,
    WaitReason.QUEUE_RATE_LIMITED: _queue_rate_limited,
    WaitReason.NO_QUOTA_FOR_RESOURCE: _no_quota,
    WaitReason.NO_MATCHING_FLAVOR: _no_flavor,
    WaitReason.EXCEEDS_MAX_QUOTA: _too_large,
    WaitReason.INSUFFICIENT_QUOTA: _short,
    WaitReason.NO_NODE_FITS: _no_node,
    WaitReason.NO_UNIFORM_DOMAIN: _no_domain,
    WaitReason.RESERVED_FOR_OTHER: _reserved,
    WaitReason.AWAITING_VICTIMS: _awaiting,
}
