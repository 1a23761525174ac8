"""Every check of the auditor can fail, and passes a stream that is just within the rules."""

import json

import pytest

from tests.support.auditor import Violation, audit, milli

GPU = "nvidia.com/gpu"


def quota(cpu=0, **limits):
    return [{"flavor": "f", "nominal": {"cpu": cpu}, **{k: {"cpu": v} for k, v in limits.items()}}]


ONE_QUEUE = {"queues": {"q": {"quotas": quota(4)}}}
FLEET = {"queues": {"q": {}}, "settings": {"placement": "Pack"}}


def stream(config, *groups):
    decisions = [{"type": "config.accepted", "config": config}, *(d for g in groups for d in g)]
    return [{"seq": seq, "time": 5, **d} for seq, d in enumerate(decisions, 1)]


def about(kind, name, **fields):
    return [{"type": f"workload.{kind}", "id": name, "queue": "q", "attempt": 1, **fields}]


def queued(name, **fields):
    return about("queued", name, submittedTime=0, **fields)


def admitted(name, requests, *, queue="q", attempt=1, adopted=False, **pods):
    pods = {"count": 1, "requests": requests, "flavors": dict.fromkeys(requests, "f"), **pods}
    return about("admitted", name, queue=queue, attempt=attempt, adopted=adopted, podSets=[pods])


def runs(name, requests, queue="q", **more):
    return queued(name, queue=queue) + admitted(name, requests, queue=queue, **more)


def evicted(name, deadline=9):
    return about("evicted", name, reason="NodeLost", deadline=deadline)


def finished(name, outcome="Succeeded", **fields):
    return about("finished", name, outcome=outcome, **fields)


def node(name="n", **fields):
    return {"type": "node.stats", "node": name, "capacity": {"cpu": 4, GPU: 2}, **fields}


def submitted(name="a", label=None, **pods):
    pods = {"requests": {"cpu": 1}, **pods}
    return {"type": "workload.submitted", "id": name, "podSets": [pods], "uniformityLabel": label}


CPU = {"cpu": 1}
A_RUNS = runs("a", CPU)
A_ON_N = runs("a", CPU, nodes={"n": 1})


@pytest.mark.parametrize(
    ("quantity", "thousandths"),
    [(2, 2000), (0.46, 460), ("500m", 500), ("1Ki", 1024000), ("1e3", 10**6), ("1E", 10**21)],
)
def test_quantities(quantity, thousandths):
    assert milli(quantity) == thousandths


def test_a_whole_lifecycle_passes_as_lines_of_json():
    again = about("requeued", "a") + admitted("a", {"cpu": 3.5}, attempt=2)
    decisions = stream(ONE_QUEUE, A_RUNS, evicted("a"), again, finished("a", attempt=2))
    counts = audit(map(json.dumps, decisions), drained=True).counts
    assert (counts["workload.admitted"], counts["Succeeded"]) == (2, 1)


@pytest.mark.parametrize(
    ("problem", "decisions"),
    [
        ("next seq is 3", queued("a", seq=3)),
        ("next seq is 1", queued("a", seq=1)),
        ("time goes back", queued("a", time=4)),
        ("queued twice", queued("a") + queued("a")),
        ("is remembered", A_RUNS + finished("a") + queued("a")),
        ("admitted while not open", admitted("a", CPU)),
        ("admitted while admitted", A_RUNS + admitted("a", CPU, attempt=2)),
        ("evicted while waiting", queued("a") + evicted("a")),
        ("requeued while waiting", queued("a") + about("requeued", "a")),
        ("finished while not open", A_RUNS + finished("a") + finished("a")),
        ("Succeeded while waiting", queued("a") + finished("a", attempt=0)),
        ("has attempt 2", runs("a", CPU, attempt=2)),
        ("moved from queue", queued("a", queue="other") + admitted("a", CPU)),
        ("rejected while it is open", A_RUNS + about("rejected", "a", reason="QueueFull")),
        ("in the past", A_RUNS + evicted("a", deadline=4)),
        ("before its deadline", A_RUNS + evicted("a") + finished("a", forced=True)),
        ("exceeds the quota", A_RUNS + runs("b", {"cpu": 3.001})),
        ("exceeds the quota", runs("a", {"cpu": 3}, count=2)),
        ("exceeds the quota", A_RUNS + evicted("a") + runs("b", {"cpu": 4})),
        ("exceeds the quota", runs("a", {"cpu": 9}, adopted=True) + runs("b", CPU)),
        ("has no quota", runs("a", {"memory": 1})),
        ("stopped or gone", runs("a", CPU, queue="other")),
        ("never ended", A_RUNS),
    ],
)
def test_breaches_in_decisions_alone(problem, decisions):
    with pytest.raises(Violation, match=problem):
        audit(stream(ONE_QUEUE, decisions), drained=True)


def tree(mine, theirs, **cohorts):
    queues = {"q": {"cohort": "c", "quotas": mine}, "other": {"cohort": "d", "quotas": theirs}}
    parents = {name: {"parent": "root", "quotas": cohorts.get(name, [])} for name in "cd"}
    return {"queues": queues, "cohorts": parents}


@pytest.mark.parametrize(
    ("config", "other_uses", "most"),
    [
        (tree(quota(2), quota(6)), 0, 8),
        (tree(quota(2), quota(6)), 7, 1),
        (tree(quota(2, borrowingLimit=1), quota(6)), 0, 3),
        (tree(quota(2), quota(6, lendingLimit=2)), 3, 4),
        (tree(quota(2), quota(6, lendingLimit=2)), 5, 3),
        (tree(quota(2), quota(6), c=quota(1, borrowingLimit=2)), 0, 5),
        (tree(quota(2), quota(6), d=quota(0, lendingLimit=1)), 0, 3),
    ],
)
def test_the_tree_allows_exactly_so_much(config, other_uses, most):
    before = runs("b", {"cpu": other_uses}, queue="other")
    audit(stream(config, before, runs("a", {"cpu": most})))
    with pytest.raises(Violation, match="exceeds the quota"):
        audit(stream(config, before, runs("a", {"cpu": most + 0.001})))


def test_pods_are_charged_unasked_and_ignored_resources_not_at_all():
    config = {
        "queues": {"q": {"quotas": [{"flavor": "f", "nominal": {"pods": 2}}]}},
        "settings": {"ignoredResources": ["example.com/"]},
    }
    two = runs("a", {"example.com/x": 9}, count=2, flavors={"pods": "f"})
    audit(stream(config, two))
    with pytest.raises(Violation, match="exceeds the quota"):
        audit(stream(config, two, runs("b", {}, flavors={"pods": "f"})))


def test_usage_outlasts_a_smaller_config():
    smaller = [{"type": "config.accepted", "config": {"queues": {"q": {"quotas": quota(1)}}}}]
    audit(stream(ONE_QUEUE, runs("a", {"cpu": 4}), smaller, finished("a"), runs("b", CPU)))
    with pytest.raises(Violation, match="exceeds the quota"):
        audit(stream(ONE_QUEUE, A_RUNS, smaller, runs("b", CPU)))


def test_a_paused_pool_admits_nothing():
    with pytest.raises(Violation, match="paused"):
        audit(stream({**ONE_QUEUE, "settings": {"paused": True}}, A_RUNS))


def test_a_submission_must_be_answered():
    with pytest.raises(Violation, match="never answered"):
        audit(stream(ONE_QUEUE), [submitted()], drained=True)


def on_gpu(name, amount, *indexes):
    return runs(name, {GPU: amount}, nodes={"n": 1}, devices={GPU: [list(indexes)]})


TAINT = {"key": "spot", "effect": "NoSchedule"}
BIG = [[{"key": "size", "operator": "Gt", "values": ["4"]}]]


@pytest.mark.parametrize(
    ("problem", "events", "decisions"),
    [
        ("not in the pool", [], A_ON_N),
        ("not in the pool", [node(), {"type": "node.removed", "node": "n"}], A_ON_N),
        ("not in the pool", [node(time=6)], A_ON_N),
        ("cordoned", [node(), {"type": "node.cordoned", "node": "n"}], A_ON_N),
        ("has a node", [node()], A_RUNS),
        ("overfilled in cpu", [node()], A_ON_N + runs("b", {"cpu": 3.5}, nodes={"n": 1})),
        ("overfilled in cpu", [node(), node(capacity={}, time=4)], A_ON_N),
        ("overfills the device", [node()], on_gpu("a", 0.6, 0) + on_gpu("b", 0.6, 0)),
        ("no such device", [node()], on_gpu("a", 1, 2)),
        ("has 2 devices", [node()], on_gpu("a", 2, 0, 0)),
        ("the taint spot", [node(taints=[TAINT]), submitted()], A_ON_N),
        ("selector", [node(), submitted(nodeSelector={"zone": "a"})], A_ON_N),
        ("affinity", [node(labels={"size": "4"}), submitted(nodeAffinity=BIG)], A_ON_N),
        ("1 pods of 3", [node(), submitted(count=3, minCount=2)], A_ON_N),
        ("other requests", [node(), submitted(requests={"cpu": 2})], A_ON_N),
        (
            "uniformity",
            [node(labels={"r": "1"}), node("m", labels={"r": "2"}), submitted(label="r", count=2)],
            runs("a", CPU, count=2, nodes={"n": 1, "m": 1}),
        ),
    ],
)
def test_breaches_on_nodes(problem, events, decisions):
    with pytest.raises(Violation, match=problem):
        audit(stream(FLEET, decisions), events)


@pytest.mark.parametrize(
    ("problem", "flavor"),
    [
        ("lacks a label of the flavor", {"nodeLabels": {"gpu": "a100"}}),
        ("flavor's taint", {"nodeTaints": [TAINT]}),
        ("flavor of a fails the selector", {"nodeLabels": {"zone": "b"}}),
    ],
)
def test_breaches_of_flavors(problem, flavor):
    events = [node(labels={"zone": "a"}), submitted(nodeSelector={"zone": "a"})]
    with pytest.raises(Violation, match=problem):
        audit(stream({**FLEET, "flavors": {"f": flavor}}, A_ON_N), events)


def test_a_placement_within_every_rule_passes():
    events = [
        node(labels={"size": "8"}, taints=[TAINT]),
        submitted(label="size", nodeAffinity=BIG, tolerations=[{"operator": "Exists"}]),
        node(capacity={}, time=5),  # It shrank in the very millisecond, perhaps just afterwards.
    ]
    assert audit(stream(FLEET, A_ON_N), events).seq == 3
    shared = on_gpu("a", 0.6, 0) + on_gpu("b", 0.4, 0) + on_gpu("c", 1, 1)
    assert audit(stream(FLEET, shared), [node()]).seq == 7
