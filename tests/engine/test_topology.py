"""Gangs that keep to racks and blocks, and pods that keep to linked GPUs."""

import json
import random
from itertools import groupby

import pytest

from berth.wire.events import InvalidEvent, decode_event
from tests.engine import racked_pools
from tests.engine.harness import GPU, Pool, queue, stats, submission

LEVELS = ["block", "rack"]
# The fleets and answers of the first five tests are from Kueue's TestFindTopologyAssignments.
KUEUES = "b1/r1/x3:1 b1/r2/x1:1 b1/r2/x5:1 b1/r2/x6:1 b2/r1/x2:1 b2/r2/x4:2"


def racked(pool, nodes, queues=None, **settings):
    """`nodes` is words such as `b1/r2/x1:4`, for a node with 4 CPUs."""
    pool.apply(queues or {"a": {}}, **{"placement": "Pack", "topologyLevels": LEVELS} | settings)
    events = []
    for word in nodes.split():
        path, cpus = word.split(":")
        *values, name = path.split("/")
        events.append(stats(name, cpu=int(cpus), labels=dict(zip(LEVELS, values, strict=False))))
    pool.send(*events)


def gang(id, count, fields=None, pods=None, **topology):
    if "slices" in topology:
        topology["slices"] = [{"level": at, "size": n} for at, n in topology["slices"].items()]
    pods = {"topology": topology, **(pods or {})}
    return submission(id, cpu=1, count=count, pods=pods, **(fields or {}))


def placed(pool, event=None, id=None):
    """Its nodes in the order of their ranks, or None if it waits."""
    id = id or event["id"]
    pool.send(*[event] * bool(event))
    if pool.why(id)["state"] == "waiting":
        return None
    nodes = pool.last("admitted", id)["podSets"][-1]["nodes"]
    return " ".join(f"{name}:{count}" for name, count in nodes.items())


def on(pool, node, id, **fields):
    """Puts one pod there."""
    event = submission(id, cpu=1, pods={"nodes": {node: 1}}, **fields)
    pool.send(event | {"type": "workload.adopted"})


@pytest.mark.parametrize("policy", ["Pack", "Spread"])
@pytest.mark.parametrize(
    ("nodes", "count", "topology", "answer"),
    [
        (KUEUES, 2, {"required": "rack"}, "x4:2"),
        (KUEUES, 4, {"required": "rack"}, None),
        (KUEUES, 4, {"preferred": "rack"}, "x3:1 x1:1 x5:1 x6:1"),
        (KUEUES, 6, {"preferred": "rack"}, "x3:1 x1:1 x5:1 x6:1 x4:2"),
        (
            "b1/r1/x3:2 b1/r2/x5:2 b1/r3/x1:1 b1/r3/x2:1 b1/r3/x4:1 b1/r3/x6:1",
            *(4, {"required": "block"}, "x1:1 x2:1 x4:1 x6:1"),
        ),
        (
            "b1/r1/x1:2 b1/r2/x3:2 b1/r3/x5:2 b2/r4/x6:3 b2/r5/x2:3",
            *(6, {"required": "block", "slices": {"rack": 3}}, "x6:3 x2:3"),
        ),
        (
            "b1/r1/x3:6 b1/r1/x5:5 b1/r1/x1:4 b1/r1/x6:2",
            *(12, {"required": "block", "slices": {"node": 2}}, "x1:4 x3:6 x6:2"),
        ),
    ],
)
def test_kueues_examples_give_its_answers(pool, policy, nodes, count, topology, answer):
    racked(pool, nodes, placement=policy)
    assert placed(pool, gang("job", count, **topology)) == answer


def by_the_book(rooms, count, required, preferred, slices):
    """The five steps, with nothing kept between them. `rooms` is by path, `slices` by depth."""

    def room(path):
        below = rooms[path] if len(path) == 3 else sum(map(room, children([path])))
        return below - below % slices.get(len(path), 1)

    def children(paths):
        return sorted({p[: len(q) + 1] for p in rooms for q in paths if p[: len(q)] == q})

    def ties(path):
        return sum(n for p, n in rooms.items() if p[: len(path)] == path), path

    def share(paths, left):
        paths, shares = sorted(paths, key=lambda p: (-room(p), ties(p))), {}
        while room(paths[0]) < left:
            shares[paths[0]] = room(paths[0])
            left -= room(paths.pop(0))
        enough = [p for p in paths if room(p) >= left]
        return shares | {min(enough, key=lambda p: (room(p), ties(p))): left}

    for depth in range(preferred, required - 1, -1):
        if holding := [p for p in {p[:depth] for p in rooms} if room(p) >= count]:
            chosen = share(holding, count)
            for below in range(depth + 1, 4):
                is_pooled = below <= min(slices, default=3)
                pools = [chosen] if is_pooled else [{p: n} for p, n in chosen.items()]
                shares = [share(children(each), sum(each.values())) for each in pools]
                chosen = {path: n for each in shares for path, n in each.items()}
            return dict(sorted(chosen.items()))
    return None


@pytest.mark.parametrize("seed", range(20))
def test_the_index_gives_what_the_five_steps_give_as_work_comes_and_goes(seed):
    rng, pool, running = random.Random(seed), Pool(twin=False), {}
    rooms = {(f"b{rng.randrange(3)}", f"r{rng.randrange(3)}", f"x{n}"): 0 for n in range(30)}
    rooms = {path: rng.randint(1, 6) for path in rooms}
    racked(pool, " ".join(f"{'/'.join(p)}:{n}" for p, n in rooms.items()), reserveAfterSeconds=None)
    for serial in range(60):
        required, preferred = sorted([rng.randint(0, 3), rng.randint(1, 3)])
        slices = rng.choice([{}, {}, {3: 2}, {2: 3}, {2: 4, 3: 2}, {1: 8, 2: 4, 3: 2}])
        slices = {depth: size for depth, size in slices.items() if depth >= preferred}
        count, names = rng.randint(1, 5) * max(slices.values(), default=2), [None, *LEVELS, "node"]
        event = gang(
            *(f"w{serial}", count),
            required=names[required],
            preferred=names[preferred],
            slices={names[depth]: size for depth, size in slices.items()},
        )
        answer = by_the_book(rooms, count, required, preferred, slices)
        assert placed(pool, event) == (
            answer and " ".join(f"{p[2]}:{n}" for p, n in answer.items())
        )
        if answer:
            running[event["id"]] = answer
            rooms |= {path: rooms[path] - n for path, n in answer.items()}
        else:
            pool.tell("cancelled", event["id"])
        if running and rng.random() < 0.5:
            pool.tell("completed", id := rng.choice(list(running)))
            rooms |= {path: rooms[path] + n for path, n in running.pop(id).items()}


def test_an_admission_names_the_narrowest_domain_that_holds_it(pool):
    racked(pool, KUEUES)
    found = []
    for count in 2, 3, 4, 6:
        pool.send(gang(f"w{count}", count, preferred="node"))
        (pods,) = pool.last("admitted", f"w{count}")["podSets"]
        found.append((pods.get("topologyLevel"), pods.get("topologyPath")))
        pool.tell("completed", f"w{count}")
    node = "node", ["b2", "r2", "x4"]
    assert found == [node, ("rack", ["b1", "r2"]), ("block", ["b1"]), (None, None)]


def test_asking_for_no_level_takes_the_tightest_node_or_else_fills_the_gaps(pool):
    racked(pool, "b1/r1/x1:4 b1/r1/x2:1 b2/r1/x3:3 b2/r2/x4:2")
    assert placed(pool, gang("three", 3)) == "x3:3"
    assert placed(pool, gang("five", 5)) == "x1:2 x2:1 x4:2"


def test_racks_of_one_name_in_two_blocks_are_two_and_a_node_with_no_rack_is_not_used(pool):
    racked(pool, "b1/r1/x1:1 b2/r1/x2:1 b1/x3:8")
    assert placed(pool, gang("job", 2, required="rack")) is None
    assert {"reason": "NoUniformityLabel", "key": "rack", "nodes": 1} in pool.why("job")[
        "nodeFindings"
    ][0]["excluded"]
    assert pool.node("x2", cpu=1, labels={"block": "b1", "rack": "r1"}) == [
        "admitted job#1 on x1,x2"
    ]


def test_required_is_as_far_as_a_preference_widens(pool):
    racked(pool, KUEUES)
    assert placed(pool, gang("five", 5, required="block", preferred="rack")) is None
    assert pool.why("five")["summary"] == (
        "five is waiting: its pods fit on the nodes, but not in one block. "
        "The roomiest, b1, has room for 4 of 5 and lacks 1."
    )
    assert "With `--prefer rack` it would start now." in pool.why("five")["remedies"]
    assert placed(pool, gang("four", 4, required="block", preferred="rack"))


def test_a_preference_is_waited_for_only_as_long_as_was_asked(pool):
    racked(pool, KUEUES)
    on(pool, "x1", "other")
    pool.send(gang("job", 3, preferred="rack", preferredWaitSeconds=60), at=10)
    assert "In 1m it stops waiting for its preferred level" in pool.why("job")["summary"]
    assert pool.wait(69.999) == []
    assert pool.wait(70) == ["admitted job#1 on x3,x5,x6"]


def test_a_preference_that_is_met_in_time_is_taken_at_once(pool):
    racked(pool, KUEUES)
    on(pool, "x1", "other")
    pool.send(gang("job", 3, preferred="rack", preferredWaitSeconds=60))
    assert pool.tell("completed", "other", at=5)[1] == "admitted job#1 on x1,x5,x6"


def test_a_flavors_own_levels_replace_the_pools(pool):
    quotas = [{"flavor": name, "nominal": {"cpu": 8}} for name in ("plain", "linked")]
    flavors = {"linked": {"topologyLevels": ["domain"]}}
    racked(pool, "b1/r1/x1:8", {"a": {"quotas": quotas}}, flavors=flavors)
    pool.node("y1", cpu=2, labels={"domain": "d"})

    assert placed(pool, gang("job", 2, required="domain")) == "y1:2"
    assert pool.last("admitted", "job")["podSets"][0]["flavors"] == {"cpu": "linked"}
    assert pool.ask(gang("lost", 1, required="row")) == "Applied NeverFits"
    assert pool.why("lost")["summary"].endswith("has the topology level row.")


def test_a_gang_shrinks_in_whole_slices(pool):
    racked(pool, "b1/r1/x1:5 b1/r2/x2:5 b1/r3/x3:3")
    event = gang("job", 16, pods={"minCount": 4}, required="block", slices={"rack": 4})
    assert placed(pool, event) == "x1:4 x2:4"


@pytest.mark.parametrize(
    ("count", "pods", "slices", "words"),
    [
        (6, {}, {"rack": 4}, "`count` is 6, which slices of 4 do not divide"),
        (8, {"minCount": 6}, {"rack": 4}, "`minCount` is 6, which slices of 4 do not divide"),
        (12, {}, {"rack": 6, "node": 4}, "slices of 4 do not divide the slices of 6"),
    ],
)
def test_slices_that_do_not_divide_are_refused(count, pods, slices, words):
    with pytest.raises(InvalidEvent, match=words):
        decode_event(json.dumps(gang("job", count, pods=pods, slices=slices)).encode())


THREE_RACKS = " ".join(f"b/r{rack}/x{rack}{n}:1" for n in range(3) for rack in range(3))


def fill(pool, **fields):
    """One pod on each node, rack after rack in turn."""
    for word in THREE_RACKS.split():
        node = word.split("/")[2][:3]
        on(pool, node, f"on-{node}", **fields)


def test_victims_free_one_rack_and_no_more(pool):
    racked(pool, THREE_RACKS, {"a": queue(within="LowerPriority")}, evictionGraceSeconds=0)
    fill(pool)
    assert placed(pool, gang("job", 3, {"priority": 1}, required="rack")) == "x20:1 x21:1 x22:1"
    evicted = {d["id"] for d in pool.decisions if d["type"] == "workload.evicted"}
    assert evicted == {"on-x20", "on-x21", "on-x22"}


def test_nobody_is_evicted_where_no_rack_can_be_freed(pool):
    racked(pool, THREE_RACKS, {"a": queue(within="LowerPriority")})
    fill(pool)
    for rack in range(3):
        pool.tell("reprioritized", f"on-x{rack}0", priority=9)
    assert pool.send(gang("job", 3, {"priority": 1}, required="rack")) == ["queued job"]


def test_a_hold_is_for_the_rack_that_is_free_soonest(pool):
    racked(pool, "b/r0/x0:1 b/r0/x1:1 b/r1/x2:1 b/r1/x3:1", reserveAfterSeconds=0)
    for node, limit in ("x0", 10), ("x1", 900), ("x2", 20), ("x3", 100):
        on(pool, node, f"on-{node}", maxRuntimeSeconds=limit)
    pool.send(gang("job", 2, required="rack"), submission("s1", cpu=1), submission("s2", cpu=1))

    assert pool.why("job")["latestStart"] == 130_000
    assert pool.tell("completed", "on-x2", at=5) == ["finished on-x2#1 Succeeded"]
    assert pool.tell("completed", "on-x0", at=6)[1] == "admitted s1#1 on x0"
    assert pool.tell("completed", "on-x3", at=7)[1] == "admitted job#1 on x2,x3"


def test_with_no_limits_a_hold_stays_on_the_rack_that_is_nearest(pool):
    racked(pool, THREE_RACKS, reserveAfterSeconds=0)
    fill(pool)
    pool.send(gang("job", 3, required="rack"), *(submission(f"s{n}", cpu=1) for n in range(9)))

    assert pool.tell("completed", "on-x10") == ["finished on-x10#1 Succeeded"]
    assert pool.tell("completed", "on-x11") == ["finished on-x11#1 Succeeded"]
    assert pool.tell("completed", "on-x00")[1] == "admitted s0#1 on x00"
    assert pool.tell("completed", "on-x21")[1] == "admitted s1#1 on x21"
    assert pool.tell("completed", "on-x12")[1] == "admitted job#1 on x10,x11,x12"


@pytest.mark.parametrize("policy", ["Pack", "Spread"])
def test_a_uniformity_label_takes_the_tightest_domain(pool, policy):
    racked(pool, "b/a/a0:1 b/a/a1:1 b/a/a2:1 b/a/a3:1 b/b/b0:1 b/b/b1:1", placement=policy)
    assert placed(pool, submission("two", cpu=1, count=2, uniformityLabel="rack")) == "b0:1 b1:1"
    assert placed(pool, submission("four", cpu=1, count=4, uniformityLabel="rack"))


def test_a_leader_joins_its_workers_block(pool):
    racked(pool, "b1/r1/x1:4 b2/r1/x2:3 b2/r2/x3:4")
    workers = {"name": "w", "count": 4, "requests": {"cpu": 1}, "topology": {"required": "rack"}}
    sets = [{"name": "leader", "requests": {"cpu": 1}}, workers]
    assert pool.submit("job", podSets=sets, uniformityLabel="block")[1] == "admitted job#1 on x2,x3"


def test_each_slice_is_a_run_of_ranks_in_one_domain(pool):
    racked(pool, " ".join(f"b/r{n % 3}/x{n}:{1 + n % 4}" for n in range(12)))
    nodes = placed(pool, gang("job", 24, required="block", slices={"rack": 4, "node": 2}))
    ranks = [
        int(name[1:]) for name, n in (w.split(":") for w in nodes.split()) for _ in range(int(n))
    ]
    assert len(ranks) == 24
    assert all(len(list(run)) % 2 == 0 for _, run in groupby(ranks))
    assert all(len(list(run)) % 4 == 0 for _, run in groupby(ranks, lambda n: n % 3))


HALVES = {"deviceGroups": {GPU: [[0, 1, 2, 3], [4, 5, 6, 7]]}}


def devices(pool, id, **fields):
    pool.submit(id, **fields)
    return pool.last("admitted", id)["podSets"][0]["devices"][GPU]


def using(pool, node, id, indexes):
    pods = {"nodes": {node: 1}, "devices": {GPU: [indexes]}}
    pool.send(submission(id, gpu=len(indexes), pods=pods) | {"type": "workload.adopted"})


@pytest.mark.parametrize(
    ("gpus", "taken"), [(1, [6]), (2, [6, 7]), (3, [0, 1, 2]), (4, [0, 1, 2, 6])]
)
def test_a_pod_takes_the_tightest_group_of_linked_gpus(pool, gpus, taken):
    racked(pool, "")
    pool.node("n", gpu=8, more=HALVES)
    using(pool, "n", "other", [3, 4, 5])
    assert devices(pool, "job", gpu=gpus) == [taken]


@pytest.mark.parametrize("policy", ["Pack", "Spread"])
def test_of_two_nodes_with_as_many_free_gpus_the_one_that_has_them_linked_wins(pool, policy):
    racked(pool, "", placement=policy)
    for node, busy in ("n1", [0, 1, 4, 5]), ("n2", [0, 1, 2, 3]), ("n3", [0, 4, 5, 6]):
        pool.node(node, gpu=8, more=HALVES)
        using(pool, node, f"on-{node}", busy)
    assert pool.submit("job", gpu=4)[1] == "admitted job#1 on n2"


def test_a_faulty_gpu_gets_no_new_work_until_it_is_well(pool):
    racked(pool, "")
    pool.node("n", gpu=4)
    assert devices(pool, "first", gpu=1) == [[0]]
    pool.node("n", gpu=4, more={"faultyDevices": {GPU: [0, 2]}})
    assert devices(pool, "second", gpu=1, count=2) == [[1], [3]]
    pool.submit("third", gpu=0.5)

    assert pool.tell("completed", "first") == ["finished first#1 Succeeded"]
    (node,) = pool.engine.view.nodes()
    assert (node.state, node.detail) == ("ready", f"{GPU} 0,2 out of use")
    assert pool.node("n", gpu=4, more={"faultyDevices": {GPU: [0]}}) == ["admitted third#1 on n"]
    assert pool.last("admitted", "third")["podSets"][0]["devices"] == {GPU: [[2]]}


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_in_random_pools_the_pickers_agree_and_every_gang_keeps_to_its_domains(seed):
    *_, pool = racked_pools.racked(seed)
    asked = {event["id"]: event["podSets"] for event in pool.events if "podSets" in event}
    depths = {level: depth for depth, level in enumerate([None, *racked_pools.LEVELS])}
    for decision in pool.decisions:
        for pods, wish in zip(
            decision.get("podSets", ()), asked.get(decision.get("id"), ()), strict=False
        ):
            required = wish.get("topology", {}).get("required")
            assert depths[pods.get("topologyLevel")] >= depths[required]
    for status in pool.engine.view.workloads():
        assert status.state != "waiting" or pool.why(status.id)["reason"] is not None
