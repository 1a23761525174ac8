"""Every reason for waiting and for eviction, as `berth why` and the reports give it."""

import json

import pytest

from berth.model.decisions import EvictionReason
from berth.model.status import WaitReason
from berth.wire.codec import encode
from tests.engine.harness import GPU, queue, stats, submission

SLOW = {"rateLimit": {"perSecond": 0.001, "burst": 1}}
PACK = {"placement": "Pack"}
JOB, OTHER, BIG = submission("job", cpu=1), submission("other", cpu=1), submission("big", cpu=2)
NODES = [stats(f"n{n}", cpu=1, labels={"rack": f"r{n}"}) for n in range(2)]


def report(kind, **fields):
    return {"type": f"workload.{kind}", "id": "job", "attempt": 1, **fields}


def play(pool, queues, settings, events):
    if queues:
        pool.apply(queues, **settings)
    for event in events:
        pool.wait(event) if isinstance(event, int) else pool.send(event)


# The pods would fit any one node if they could be cut, and so each is tried in many orders.
HOSTS = [stats(f"n{n}", gpu=16, labels={"host": f"n{n}"}) for n in range(60)]
SETS = [{"name": f"s{n}", "requests": {GPU: 0.51 + n / 1000}} for n in range(17)]
HARD = submission("job", podSets=SETS, uniformityLabel="host")
LARGE = [stats(f"{n:0253}", cpu=1) for n in range(700)]
WAITS = {
    "NoConfig": (None, {}, [JOB], "no config"),
    "Paused": ({"a": queue(cpu=1)}, {"paused": True}, [JOB], "paused"),
    "QueueStopped": ({"a": queue(cpu=1, more={"stopPolicy": "Hold"})}, {}, [JOB], "stopped (Hold)"),
    "Backoff": ({"a": queue(cpu=1)}, {}, [JOB, report("stopped")], "in 1s"),
    "BehindHead": (
        {"a": queue(cpu=1, more={"queueingStrategy": "StrictFIFO"})},
        {},
        [BIG, JOB],
        "big must start first",
    ),
    "RateLimited": ({"a": queue(cpu=2)}, SLOW, [OTHER, JOB], "pool is at its rate limit"),
    "QueueRateLimited": (
        {"a": queue(cpu=2, more=SLOW)},
        {},
        [OTHER, JOB],
        "a is at its rate limit",
    ),
    "NoQuotaForResource": ({"a": queue(gpu=1)}, {}, [JOB], "no quota for cpu"),
    "NoMatchingFlavor": (
        {"a": queue(cpu=1)},
        {"flavors": {"default": {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}}},
        [JOB],
        "taint spot:NoSchedule",
    ),
    "ExceedsMaxQuota": ({"a": queue(cpu=0.5)}, {}, [JOB], "never have more than 0.5"),
    "InsufficientQuota": ({"a": queue(cpu=1.25)}, {}, [OTHER, JOB], "only 0.25 is free"),
    "NoNodeFits": (
        {"a": queue(cpu=9)},
        PACK,
        [*NODES, submission("job", cpu=1, count=3)],
        "only 2 of the 3 pods",
    ),
    "NoUniformDomain": (
        {"a": {}},
        PACK,
        [*NODES, submission("job", cpu=1, count=2, uniformityLabel="rack")],
        "one value of rack",
    ),
    "NoTopology": (
        {"a": queue(cpu=9)},
        {},
        [submission("job", cpu=1, pods={"topology": {"required": "node"}})],
        "does not choose nodes",
    ),
    "UserLimit": (
        {"a": queue(cpu=2, more={"perUser": {"maxRunning": 1}})},
        {},
        [OTHER, JOB],
        "may run 1 at a time in a",
    ),
    "OverBudget": (
        {"a": queue(cpu=2, more={"budget": {"hours": {"cpu": 1.5}}, "maxRuntimeSeconds": 3600})},
        {},
        [OTHER, JOB],
        "the budget of queue a lacks 0.5 of them",
    ),
    "ReservedForOther": ({"a": queue(cpu=2)}, {}, [OTHER, BIG, 300, JOB], "held for big"),
    "AwaitingVictims": (
        {"a": queue(cpu=1, within="LowerPriority")},
        {},
        [OTHER, JOB | {"priority": 1}],
        "1 evicted workload",
    ),
    "SearchCutShort": ({"a": {}}, PACK, [*HOSTS, HARD], "cut short"),
    "DecisionTooLarge": (
        {"a": {}},
        PACK,
        [*LARGE, submission("job", podSets=[{"name": f"s{n}", "count": 700} for n in range(32)])],
        "than one message holds",
    ),
    "Gated": ({"a": queue(cpu=1)}, {}, [JOB | {"gates": ["data"]}], "held at the gate data"),
    "AwaitingDependency": (
        {"a": queue(cpu=2)},
        {},
        [OTHER, JOB | {"after": [{"id": "other"}]}],
        "needs other to succeed. other is admitted",
    ),
    "NotBeforeTime": ({"a": queue(cpu=1)}, {}, [JOB | {"notBeforeTime": 5000}], "another 5s"),
}


# Only a task can have the one that is left out, and test_arrays.py has that.
@pytest.mark.parametrize(
    "reason",
    [
        pytest.param(each, marks=[pytest.mark.slow] * (each == "DecisionTooLarge"))
        for each in WaitReason
        if each != "ArrayLimit"
    ],
)
def test_why_gives_the_reason_for_waiting(pool, reason):
    *story, words = WAITS[reason]
    play(pool, *story)

    explanation = pool.why("job")
    assert (explanation["state"], explanation["reason"]) == ("waiting", reason)
    assert words in explanation["summary"]
    assert [w.reason for w in pool.engine.view.workloads() if w.id == "job"] == [reason]
    assert reason == "NoConfig" or pool.status("a")["blocked"][reason] == 1


LOAN = submission("job", "b", cpu=2)
OUTRANK = {
    "preemption": {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}
}
THREE = {"a": queue("c", cpu=0, more=OUTRANK), "b": queue("c", cpu=0), "lender": queue("c", cpu=2)}
SHORT = stats("n0", cpu=1, more={"stats": {"memory": {"total": 1 << 33, "available": 1}}})
DRAINED = {"queues": {"a": queue(cpu=1, more={"stopPolicy": "HoldAndDrain"})}}
EVICTIONS = {
    "InQueuePreemption": (
        {"a": queue(cpu=1, within="LowerPriority")},
        {},
        [JOB, OTHER | {"priority": 1}],
    ),
    "CohortReclamation": (
        {"a": queue("c", cpu=2, reclaim="Any"), "b": queue("c", cpu=0)},
        {},
        [LOAN, OTHER],
    ),
    "FairSharing": (THREE, {"fairSharing": True}, [LOAN, OTHER]),
    "ReclaimWhileBorrowing": (THREE, {}, [LOAN, OTHER | {"priority": 1}]),
    "NodeLost": ({"a": {}}, PACK, [stats("n0", cpu=1, static=False), JOB, 60]),
    "NodePressure": ({"a": {}}, PACK, [NODES[0], JOB, SHORT, 30, SHORT]),
    "NodeDrained": (
        {"a": {}},
        PACK,
        [NODES[0], JOB, {"type": "node.cordoned", "node": "n0", "drain": True}],
    ),
    "QueueStopped": ({"a": queue(cpu=1)}, {}, [JOB, {"type": "config.applied", "config": DRAINED}]),
    "StartTimeout": ({"a": queue(cpu=1)}, {"startTimeoutSeconds": 5}, [JOB, 5]),
    "LeaseExpired": ({"a": queue(cpu=1, more={"leaseSeconds": 5})}, {}, [JOB, 5]),
    "Cancelled": ({"a": queue(cpu=1)}, {}, [JOB, {"type": "workload.cancelled", "id": "job"}]),
    "RuntimeExceeded": ({"a": queue(cpu=1)}, {}, [JOB | {"maxRuntimeSeconds": 5}, 5]),
    "GangFailed": (
        {"a": {}},
        PACK,
        [
            *NODES,
            submission("job", cpu=1, count=2),
            report("completed", node="n0", outcome="Failed"),
        ],
    ),
}


@pytest.mark.parametrize("reason", EvictionReason)
def test_why_gives_the_reason_for_an_eviction_and_remembers_it(pool, reason):
    play(pool, *EVICTIONS[reason])

    evicted, explanation = pool.last("evicted", "job"), pool.why("job")
    assert (explanation["state"], explanation["reason"]) == ("evicting", reason)
    assert evicted["message"] in explanation["summary"]
    pool.tell("stopped", "job")
    afterwards = pool.why("job")
    assert afterwards["lastEviction"]["reason"] == reason
    assert afterwards["lastEviction"].get("by") == evicted.get("by")
    assert any(reason in entry["message"] for entry in afterwards["history"])


def test_why_gives_each_flavors_numbers_and_what_would_help(pool):
    quotas = [{"flavor": name, "nominal": {GPU: gpus}} for name, gpus in [("t4", 2), ("a100", 8)]]
    pool.apply({"a": {"quotas": quotas}})
    pool.submit("low", gpu=6)
    pool.submit("job", gpu=4, priority=1)

    explanation = pool.why("job")
    numbers = [(f["flavor"], f["verdict"], f["free"], f["shortfall"]) for f in explanation["quota"]]
    assert numbers == [("t4", "NeverFits", 2, 2), ("a100", "Short", 2, 2)]
    assert (explanation["position"], explanation["reservedFrom"]) == (1, 300_000)
    assert explanation["remedies"] == [
        "With `--gpu 2` it would start now.",
        f"Add {GPU} 2 to the nominal quota of a in flavor a100.",
        "Set preemption.withinQueue: LowerPriority on a.",
    ]
    assert pool.status("a")["unmetDemand"] == {"t4": {GPU: 4}}


def test_a_round_report_counts_every_node_once_and_is_silent_when_idle(pool):
    pool.apply({"a": {}}, classes={"gold": {"priority": 1}}, placement="Pack")
    wanted = {"nodeSelector": {"gpu": "a100"}}
    nodes = [
        stats(n, gpu=g, labels={"gpu": "a100"}) for n, g in [("full", 2), ("tiny", 1), ("shut", 2)]
    ]
    pool.send(*nodes, stats("other", gpu=2), {"type": "node.cordoned", "node": "shut"})
    pool.submit("runs", gpu=2, pods=wanted, priorityClass="gold")
    pool.send(*(submission(f"waits{n}", gpu=2, pods=wanted) for n in range(3)))

    round_ = json.loads(encode(pool.engine.view.take_round_report()))
    assert (round_["termination"], round_["firstSeq"], round_["lastSeq"]) == ("Blocked", 1, 6)
    (listed,) = round_["queues"]
    assert (
        listed["admitted"]["byPriorityClass"]
        == listed["allocatedByPriorityClass"]
        == {"gold": {GPU: 2}}
    )
    (blocked,) = listed["blocked"]
    assert (blocked["reason"], blocked["workloads"], blocked["example"]) == (
        "NoNodeFits",
        3,
        "waits0",
    )
    excluded = {(e["reason"], e.get("key")): e["nodes"] for e in blocked["excludedNodes"]}
    reasons = [
        ("Cordoned", None),
        ("Insufficient", GPU),
        ("SelectorMismatch", "gpu"),
        ("TooSmall", GPU),
    ]
    assert excluded == dict.fromkeys(reasons, 1)
    pool.wait(10)
    assert pool.engine.view.take_round_report() is None


def test_why_says_to_whom_the_quota_is_lent(pool):
    pool.apply({"a": queue("c", cpu=4), "b": queue("c", cpu=0)})
    pool.submit("loan", "b", cpu=4)
    pool.submit("job", cpu=1)

    explanation = pool.why("job")
    assert explanation["summary"].endswith("of its own 4 the queue uses 0, and 4 is lent to b.")
    assert "Set preemption.reclaimWithinCohort: Any on a." in explanation["remedies"]


def test_why_tells_a_pod_that_is_too_large_from_a_full_fleet(pool):
    pool.apply({"a": queue(cpu=9)}, **PACK)
    pool.send(*NODES, submission("job", cpu=2))

    explanation = pool.why("job")
    assert "even if it were empty" in explanation["summary"]
    assert explanation["remedies"][1] == "Ask for less cpu in each pod, and for more pods."


def test_why_names_what_the_nodes_have_none_of_before_what_they_have_little_of(pool):
    pool.apply({"a": {}}, **PACK)
    pool.send(*NODES, submission("job", cpu=4, gpu=1))

    explanation = pool.why("job")
    assert [each["key"] for each in explanation["nodeFindings"][0]["excluded"]] == [GPU]
    assert not any("less cpu" in remedy for remedy in explanation["remedies"])


def test_why_asks_for_an_agent_that_runs_commands_only_where_none_does(pool):
    def asks():
        return any("berth agent --run" in remedy for remedy in pool.why("job")["remedies"])

    pool.apply({"a": {}}, **PACK)
    pool.node("head", cpu=1, more={"runsCommands": False})
    for id in "first", "job":
        pool.submit(id, cpu=1, payload={"command": ["true"]})
    assert asks()
    pool.node("worker", cpu=1)
    assert not asks()


def test_why_repeats_what_a_failure_reported(pool):
    play(
        pool,
        {"a": queue(cpu=1)},
        {},
        [JOB, report("completed", outcome="Failed", message="no such file")],
    )
    assert pool.why("job")["summary"] == "job failed 0ms ago: no such file."


def test_a_round_report_lists_a_preemptor_that_waits_for_its_victims(pool):
    play(pool, *EVICTIONS["CohortReclamation"])
    queues = {listed.queue: listed for listed in pool.engine.view.take_round_report().queues}
    assert [(group.reason, group.example) for group in queues["a"].blocked] == [
        ("AwaitingVictims", "other")
    ]
