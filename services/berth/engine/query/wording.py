"""The sentence that answers "why does it wait?", and what would help. Each rule words its own."""

from collections.abc import Callable, Sequence

from berth.engine.admission.request import Request
from berth.engine.admission.rules import Rule, Words
from berth.model.explanation import Explanation
from berth.model.status import WaitReason
from berth.model.text import counted
from berth.model.timetext import format_duration


def word(request: Request, rules: Sequence[Rule], explanation: Explanation) -> None:
    reason = explanation.reason
    answer, remedies = "nothing stops it, so the next round will admit it", list[str]()
    if isinstance(reason, WaitReason):
        rule = next((rule for rule in rules if reason in rule.reasons), Rule())
        answer, remedies = _WORDS.get(reason, rule.explain)(request, explanation)
    explanation.summary = f"{explanation.id} is waiting: {answer}."
    explanation.remedies = list(dict.fromkeys(remedies + explanation.remedies))


def _paused(request: Request, _: Explanation) -> Words:
    return "the pool is paused", ["Apply a config with settings.paused: false."]


def _stopped(request: Request, _: Explanation) -> Words:
    queue = request.queue
    if queue.retired:
        answer = f"queue {queue.name} was removed from the config"
        return answer, [f"Put {queue.name} back, or cancel it and submit it to another queue."]
    answer = f"queue {queue.name} is stopped ({queue.spec.stop_policy})"
    return answer, [f"Set stopPolicy: None on {queue.name}."]


def _backoff(request: Request, explanation: Explanation) -> Words:
    left = format_duration(request.workload.backoff_until - explanation.time)
    return f"its last attempt stopped unasked, so it rejoins the line in {left}", []


def _behind_head(request: Request, explanation: Explanation) -> Words:
    head, queue = explanation.waits_for[0], request.queue.name
    return f"queue {queue} is StrictFIFO, and {head} must start first", [
        f"Clear the way for {head}, or raise this priority above it with `berth reprioritize`.",
        f"Set queueingStrategy: BestEffortFIFO on {queue}.",
    ]


def _rate_limited(request: Request, _: Explanation) -> Words:
    return "there is room, but the pool is at its rate limit", ["Raise settings.rateLimit."]


def _queue_rate_limited(request: Request, _: Explanation) -> Words:
    queue = request.queue.name
    return f"there is room, but {queue} is at its rate limit", [f"Raise the rateLimit of {queue}."]


def _awaiting(request: Request, explanation: Explanation) -> Words:
    leaving = counted(len(explanation.waits_for), "evicted workload")
    return f"its room is kept for it, and it starts as soon as {leaving} can let go", []


def _cut_short(request: Request, _: Explanation) -> Words:
    answer = "the search for its nodes and victims was cut short, and is tried again after a change"
    return answer, [
        "Submit it with fewer pod sets, a narrower range of minCount, or as several workloads."
    ]


_WORDS: dict[WaitReason, Callable[[Request, Explanation], Words]] = {
    WaitReason.PAUSED: _paused,
    WaitReason.QUEUE_STOPPED: _stopped,
    WaitReason.BACKOFF: _backoff,
    WaitReason.BEHIND_HEAD: _behind_head,
    WaitReason.RATE_LIMITED: _rate_limited,
    WaitReason.QUEUE_RATE_LIMITED: _queue_rate_limited,
    WaitReason.AWAITING_VICTIMS: _awaiting,
    WaitReason.SEARCH_CUT_SHORT: _cut_short,
}
