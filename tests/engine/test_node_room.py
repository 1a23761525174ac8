"""Room on nodes that plain counting gets wrong: fragments, unlike pods, shares and pod limits."""

import json
import random

import pytest

from berth.engine import Engine
from berth.model.decisions import Admitted
from berth.wire.events import decode_event
from tests.engine.harness import GPU, queue, stats, submission


def admitted(pool):
    return [d["id"] for d in pool.decisions if d["type"] == "workload.admitted"]


def fragmented(pool, **settings):
    """The guest has three of the four GPUs of each node."""
    queues = {"own": queue("c", gpu=4, reclaim="Any"), "guest": queue("c", gpu=4)}
    pool.apply(queues, placement="Pack", evictionGraceSeconds=0, **settings)
    pool.send(stats("n1", gpu=4), stats("n2", gpu=4))
    pool.send(*(submission(f"g{n}", "guest", gpu=1) for n in range(8)))
    pool.tell("completed", "g0")
    pool.tell("completed", "g7")


@pytest.mark.parametrize("fair", [False, True])
def test_an_owner_gets_a_whole_node_though_the_borrower_drops_below_its_own_quota(pool, fair):
    fragmented(pool, fairSharing=fair)
    decisions = pool.submit("big", "own", gpu=4)
    assert [each for each in decisions if not each.startswith(("queued", "requeued"))] == [
        *(f"evicted g{n}#1 CohortReclamation by big" for n in (6, 5, 4)),
        *("admitted big#1 on n2", "admitted g4#2 on n1"),
    ]


def test_a_queue_that_borrows_nothing_is_never_moved_aside(pool):
    fragmented(pool)
    pool.tell("completed", "g1")
    pool.tell("completed", "g6")
    assert pool.submit("big", "own", gpu=4) == ["queued big"]


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize(
    ("policy", "priority", "is_evicted"),
    [
        ("Any", 0, True),
        ("Any", 5, True),
        ("Any", 6, False),
        ("LowerPriority", 4, True),
        ("LowerPriority", 5, False),
        ("Never", 0, False),
    ],
)
def test_work_that_needs_no_quota_makes_way_for_the_owner_of_the_gpus(
    pool, fair, policy, priority, is_evicted
):
    queues = {"own": queue("c", gpu=8, reclaim=policy), "other": queue("c", gpu=0)}
    settings = {"ignoredResources": ["cpu", "memory"], "evictionGraceSeconds": 0}
    pool.apply(queues, placement="Pack", fairSharing=fair, **settings)
    pool.node("n1", gpu=8, cpu=32)
    pool.send(*(submission(f"c{n}", "other", cpu=8, priority=priority) for n in range(4)))

    decisions = pool.submit("train", "own", gpu=8, cpu=12, priority=5)
    evictions = [f"evicted c{n}#1 CohortReclamation by train" for n in (3, 2)]
    assert [each for each in decisions if "evicted" in each] == evictions * is_evicted
    assert ("train" in admitted(pool)) == is_evicted


def test_such_work_and_a_borrower_make_way_together(pool):
    queues = {"own": queue("c", gpu=8, reclaim="Any"), "other": queue("c", gpu=0)}
    pool.apply(queues, placement="Pack", ignoredResources=["cpu"], evictionGraceSeconds=0)
    pool.node("n1", gpu=8, cpu=32)
    pool.send(submission("cpus", "other", cpu=30), submission("gpus", "other", cpu=1, gpu=1))
    assert pool.submit("train", "own", gpu=8, cpu=12)[-1] == "admitted train#1 on n1"


@pytest.mark.parametrize("cpus_beside_the_gpu", [None, 1])
@pytest.mark.parametrize("placement", ["None", "Pack"])
def test_room_is_held_for_the_first_that_is_after_something_else(
    pool, placement, cpus_beside_the_gpu
):
    extra = 2 * (cpus_beside_the_gpu or 0)
    pool.apply({"a": queue(cpu=8 + extra, gpu=1)}, reserveAfterSeconds=0, placement=placement)
    pool.send(stats("cpus", cpu=8), stats("gpus", gpu=1, cpu=extra))
    pool.send(*(submission(id, gpu=1, cpu=cpus_beside_the_gpu) for id in ("long", "waits")))
    pool.submit("s0", cpu=4, maxRuntimeSeconds=100, at=2)
    pool.submit("wide", cpu=8, maxRuntimeSeconds=100, at=3)

    assert pool.submit("s1", cpu=4, maxRuntimeSeconds=100, at=42) == ["queued s1"]
    assert pool.submit("brief", cpu=4, maxRuntimeSeconds=10)[1].startswith("admitted brief")
    pool.tell("completed", "brief", at=50)
    assert pool.tell("completed", "s0", at=62)[1].startswith("admitted wide")


def test_nodes_are_held_for_the_first_that_selects_other_ones(pool):
    pool.apply({"a": {}}, reserveAfterSeconds=0, placement="Pack")
    pool.send(*(stats(kind, gpu=2, labels={"kind": kind}) for kind in "xy"))
    for id, gpus in ("x1", 2), ("x2", 2), ("y1", 1), ("y2", 2), ("y3", 1):
        pool.submit(id, gpu=gpus, pods={"nodeSelector": {"kind": id[0]}})
    assert admitted(pool) == ["x1", "y1"]


@pytest.mark.parametrize("n", [2, 3, 6, 7, 9, 11, 13, 30])
def test_n_pods_of_one_nth_share_a_gpu_and_its_quota(pool, n):
    pool.apply({"a": queue(gpu=1)}, placement="Pack")
    pool.node("n1", gpu=1)
    pool.send(*(submission(f"t{index}", gpu=1 / n) for index in range(n + 1)))
    assert len(admitted(pool)) == n


@pytest.mark.parametrize("parts", [[0.1 + 0.2, 0.7], [0.7 - 0.4, 0.7], [1 + 2**-52], [0.3333] * 3])
def test_the_noise_of_floating_point_takes_no_room(pool, parts):
    pool.apply({"a": {}}, placement="Pack")
    pool.node("n1", gpu=1)
    pool.send(*(submission(f"t{n}", gpu=part) for n, part in enumerate([*parts, 0.002])))
    assert len(admitted(pool)) == len(parts)


@pytest.mark.parametrize("requests", [{"cpu": 1}, {}])
def test_a_node_takes_no_more_pods_than_it_says(pool, requests):
    pool.apply({"a": queue(within="LowerPriority")}, placement="Pack", evictionGraceSeconds=0)
    pool.node("n1", cpu=16, pods=2)
    pool.send(*(submission(f"l{n}", requests=requests) for n in range(3)))
    assert admitted(pool) == ["l0", "l1"]
    excluded = pool.why("l2")["nodeFindings"][0]["excluded"]
    assert excluded == [{"reason": "Insufficient", "key": "pods", "nodes": 1}]

    assert pool.submit("high", requests=requests, priority=9)[1:] == [
        *("evicted l1#1 InQueuePreemption by high", "requeued l1#1", "admitted high#1 on n1")
    ]
    assert pool.submit("gang", cpu=1, count=3, priority=10) == ["queued gang"]


def test_unlike_pods_are_mixed_on_each_node_where_nothing_else_fits(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.send(*(stats(name, cpu=32, gpu=4) for name in ("n1", "n2")))
    trainers = {"name": "trainers", "count": 2, "requests": {"cpu": 12, GPU: 1}}
    servers = {"name": "servers", "count": 6, "requests": {"cpu": 6, GPU: 1}}
    pool.submit("job", podSets=[trainers, servers])
    nodes = [pods["nodes"] for pods in pool.last("admitted", "job")["podSets"]]
    assert nodes == [{"n1": 1, "n2": 1}, {"n1": 3, "n2": 3}]


def test_the_rests_of_shared_gpus_do_not_add_up_to_a_whole_one(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.node("n1", gpu=4, cpu=8)
    pool.send(*(submission(f"part{n}", gpu=0.6) for n in range(3)))
    sets = [{"name": f"s{n}", "requests": {"cpu": n, GPU: 1}} for n in (1, 2)]
    assert pool.submit("job", podSets=sets) == ["queued job"]


def known_packing(rng, style):
    """Nodes, and pod sets that were dealt onto them. With `exact`, nothing at all is left over."""
    kinds = [
        {
            "cpu": rng.randint(1, 16),
            "memory": rng.randint(1, 64),
            GPU: rng.choice([0, 0, 1, 1, 2, 4]),
        }
        for _ in range(rng.randint(2, 4))
    ]
    if style == "small":
        kinds = [{"cpu": rng.randint(1, 4), "memory": rng.randint(1, 16), GPU: 0} for _ in kinds]
    if style == "shares":
        kinds = [kind | {GPU: rng.choice([0, 0.25, 0.5, 1, 2])} for kind in kinds]
    counts, nodes = [0] * len(kinds), []
    size = {"cpu": rng.choice([32, 64]), "memory": rng.choice([128, 256]), GPU: rng.choice([4, 8])}
    for _ in range(rng.randint(2, 8)):
        if style == "unlike":
            size = {
                "cpu": rng.randint(16, 64),
                "memory": rng.randint(64, 256),
                GPU: rng.choice([0, 4, 8]) if nodes else 8,
            }
        free, most = dict(size), rng.randint(1, 8) if style == "exact" else 1000
        while most and (fit := [n for n, k in enumerate(kinds) if all(k[r] <= free[r] for r in k)]):
            counts[index := rng.choice(fit)] += 1
            free, most = {name: free[name] - kinds[index][name] for name in free}, most - 1
        nodes.append({name: size[name] - free[name] for name in size} if style == "exact" else size)
    sets = [
        {"name": f"s{n}", "count": count, "requests": kinds[n]} for n, count in enumerate(counts)
    ]
    return nodes, [pods for pods in sets if pods["count"]]


def starts(nodes, sets, policy):
    config = {"queues": {"a": {}}, "settings": {"placement": policy}}
    events = [{"type": "config.applied", "config": config}]
    events += [stats(f"n{n}") | {"capacity": size} for n, size in enumerate(nodes)]
    events.append(submission("job", podSets=sets))
    engine = Engine()
    decisions = engine.advance([decode_event(json.dumps(each).encode()) for each in events], 0)
    for node in engine.view.nodes():
        assert all(amount <= node.capacity[name] for name, amount in node.allocated.items())
    return any(isinstance(decision, Admitted) for decision in decisions)


@pytest.mark.parametrize("policy", ["Pack", "Spread"])
@pytest.mark.parametrize("style", ["alike", "unlike", "exact", "shares", "small"])
def test_nearly_every_gang_that_has_a_packing_starts_on_an_empty_fleet(style, policy):
    rng = random.Random(style)
    assert sum(starts(*known_packing(rng, style), policy) for _ in range(200)) >= 198
