"""The sentence that answers "why does it wait?", and what would help. Each rule words its own."""

from collections.abc import Callable, Sequence

from berth.engine.admission.request import Request
from berth.engine.admission.rules import Rule, Words
from berth.model.decisions import EvictionReason
from berth.model.explanation import Explanation
from berth.model.status import WaitReason
from berth.model.text import counted
from berth.model.timetext import format_duration


def word(request: Request, rules: Sequence[Rule], explanation: Explanation) -> None:
    reason = explanation.reason
    words = Words("nothing stops it, so the next round will admit it")
    if isinstance(reason, WaitReason):
        rule = next((rule for rule in rules if reason in rule.reasons), Rule())
        words = _WORDS.get(reason, rule.explain)(request, explanation)
    explanation.summary = f"{explanation.id} is waiting: {words.answer}."
    others = list(dict.fromkeys(words.for_operators + explanation.operator_remedies))
    explanation.remedies = list(dict.fromkeys(explanation.remedies + words.for_submitters + others))
    explanation.operator_remedies = others


def _paused(request: Request, _: Explanation) -> Words:
    return Words("the pool is paused", [], ["Apply a config with settings.paused: false."])


def _stopped(request: Request, _: Explanation) -> Words:
    queue = request.queue
    if queue.retired:
        answer = f"queue {queue.name} was removed from the config"
        return Words(
            answer, ["Cancel it, and submit it to another queue."], [f"Put {queue.name} back."]
        )
    answer = f"queue {queue.name} is stopped ({queue.spec.stop_policy})"
    return Words(answer, [], [f"Set stopPolicy: None on {queue.name}."])


def _backoff(request: Request, explanation: Explanation) -> Words:
    workload = request.workload
    last, left = workload.past[-1], format_duration(workload.backoff_until - explanation.time)
    is_late = last.eviction is not None and last.eviction.reason is EvictionReason.START_TIMEOUT
    fate = "failed" if last.failed else "did not start in time" if is_late else "stopped unasked"
    return Words(f"its last attempt {fate}, so it rejoins the line in {left}")


def _behind_head(request: Request, explanation: Explanation) -> Words:
    head, queue = explanation.waits_for[0], request.queue.name
    return Words(
        f"queue {queue} is StrictFIFO, and {head} must start first",
        [f"Clear the way for {head}, or raise this priority above it with `berth reprioritize`."],
        [f"Set queueingStrategy: BestEffortFIFO on {queue}."],
    )


def _rate_limited(request: Request, _: Explanation) -> Words:
    answer = "there is room, but the pool is at its rate limit"
    return Words(answer, [], ["Raise settings.rateLimit."])


def _queue_rate_limited(request: Request, _: Explanation) -> Words:
    queue = request.queue.name
    answer = f"there is room, but {queue} is at its rate limit"
    return Words(answer, [], [f"Raise the rateLimit of {queue}."])


def _awaiting(request: Request, explanation: Explanation) -> Words:
    leaving = counted(len(explanation.waits_for), "evicted workload")
    return Words(f"its room is kept for it, and it starts as soon as {leaving} can let go")


def _cut_short(request: Request, _: Explanation) -> Words:
    return Words(
        "the search for its nodes and victims was cut short, and is tried again after a change",
        ["Submit it with fewer pod sets, a narrower range of minCount, or as several workloads."],
    )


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
