"""A new rule is one class. This is the example of docs/architecture.md."""

import pytest

from berth.engine.admission.rules import Blocked, Rule, Words
from berth.model.status import WaitReason
from tests.engine.harness import Pool, queue, submission

TOO_MANY, NOT_YET = WaitReason("TooManyRunning"), WaitReason("NotYet")


class TwoAtATime(Rule):
    reasons = (TOO_MANY,)

    def check(self, request, choice):
        return Blocked(TOO_MANY) if request.queue.admitted >= 2 else None

    def explain(self, request, explanation):
        return Words(f"{request.queue.name} already runs two", ["Wait for one of them to end."])


class LongWorkAtNight(Rule):
    reasons = (NOT_YET,)
    reads = ("runtime_limit",)

    def check(self, request, choice):
        if request.workload.runtime_limit is None and request.pool.now < 100_000:
            return Blocked(NOT_YET, wake_at=100_000)
        return None


def test_a_rule_refuses_is_explained_and_is_asked_again_after_a_change():
    pool = Pool(more_rules=[TwoAtATime()])
    pool.apply({"a": queue("c", cpu=9), "b": queue("c", cpu=9)})
    taken = pool.send(*(submission(f"w{n}", cpu=1 + n % 2) for n in range(4)))
    assert taken[4:] == ["admitted w0#1", "admitted w1#1"]

    why = pool.why("w3")
    assert (why["reason"], why["summary"]) == (TOO_MANY, "w3 is waiting: a already runs two.")
    assert why["remedies"] == ["Wait for one of them to end."]
    assert pool.status("a")["blocked"] == {TOO_MANY: 2}
    assert pool.submit("other", "b", cpu=1) == ["queued other", "admitted other#1"]
    assert pool.tell("completed", "w0") == ["finished w0#1 Succeeded", "admitted w2#1"]


@pytest.mark.parametrize("ahead", [1, 40])
def test_a_rule_may_read_a_workload_and_wait_for_a_time(ahead):
    pool = Pool(more_rules=[LongWorkAtNight()])
    pool.apply({"a": queue(cpu=1000)}, reserveAfterSeconds=None)
    pool.send(*(submission(f"long{n}", cpu=1 + n / 100) for n in range(ahead)))
    assert pool.submit("short", cpu=1, maxRuntimeSeconds=500) == [
        "queued short",
        "admitted short#1",
    ]
    assert pool.why("long0")["summary"] == "long0 is waiting: it is refused as NotYet."
    assert pool.wait(99) == []
    assert pool.wait(200) == [f"admitted long{n}#1" for n in range(ahead)]
    assert pool.last("admitted", "long0")["time"] == 100_000
