"""Which nodes and devices a workload gets."""

import pytest

from tests.engine.harness import GPU, Pool, queue, stats, submission


def fleet(pool, nodes, queues=None, **settings):
    pool.apply(queues or {"a": {}}, **{"placement": "Pack", "evictionGraceSeconds": 0} | settings)
    pool.send(*nodes)


def pods_of(pool, id):
    return pool.last("admitted", id)["podSets"][0]


@pytest.mark.parametrize(
    ("placement", "nodes"), [("Pack", {"n1": 2}), ("Spread", {"n1": 1, "n2": 1})]
)
def test_pack_fills_a_node_and_spread_takes_the_emptiest(pool, placement, nodes):
    fleet(pool, [stats("n1", cpu=4), stats("n2", cpu=4)], placement=placement)
    pool.submit("gang", cpu=1, count=2)
    assert pods_of(pool, "gang")["nodes"] == nodes


def test_a_gang_is_placed_whole_or_down_to_its_minimum(pool):
    fleet(pool, [stats("n1", gpu=2), stats("n2", gpu=1)])

    assert pool.submit("whole", gpu=1, count=4) == ["queued whole"]
    pool.submit("elastic", gpu=1, count=4, pods={"minCount": 2})
    assert pods_of(pool, "elastic")["nodes"] == {"n2": 1, "n1": 2}
    assert pods_of(pool, "elastic")["devices"] == {GPU: [[0], [0], [1]]}


def test_a_fraction_shares_one_device(pool):
    fleet(pool, [stats("n1", gpu=2)])
    pool.send(*(submission(f"p{n}", gpu=0.6) for n in range(3)), submission("rest", gpu=0.4))

    assert [pods_of(pool, id)["devices"][GPU] for id in ("p0", "p1", "rest")] == [
        [[0]],
        [[1]],
        [[0]],
    ]
    assert pool.why("p2")["reason"] == "NoNodeFits"


def test_work_without_gpus_does_not_strand_them(pool):
    fleet(pool, [stats("gpus", cpu=8, gpu=2), stats("plain", cpu=64)])
    assert pool.submit("crunch", cpu=8)[1] == "admitted crunch#1 on plain"


def test_selectors_affinity_and_taints_narrow_the_nodes(pool):
    tainted = {"taints": [{"key": "spot", "effect": "NoSchedule"}]}
    nodes = [stats("n1", cpu=9, labels={"gen": "3"}), stats("n2", cpu=9, labels={"gen": "5"})]
    fleet(pool, [*nodes, stats("n3", cpu=9, labels={"gen": "7"}, more=tainted)])
    newer = {"nodeAffinity": [[{"key": "gen", "operator": "Gt", "values": ["4"]}]]}
    seven = {"nodeSelector": {"gen": "7"}}

    assert pool.submit("newer", cpu=1, pods=newer)[1] == "admitted newer#1 on n2"
    assert pool.submit("barred", cpu=1, pods=seven) == ["queued barred"]
    seven["tolerations"] = [{"key": "spot", "operator": "Exists"}]
    assert pool.submit("tolerant", cpu=1, pods=seven)[1] == "admitted tolerant#1 on n3"


def test_a_uniform_gang_stays_in_one_domain(pool):
    racks = {"n1": "r1", "n2": "r2", "n3": "r2"}
    fleet(
        pool,
        [stats("bare", cpu=9), *(stats(n, cpu=1, labels={"rack": r}) for n, r in racks.items())],
    )

    assert (
        pool.submit("two", cpu=1, count=2, uniformityLabel="rack")[1] == "admitted two#1 on n2,n3"
    )


def test_a_pod_set_that_finds_no_node_gets_to_choose_first(pool):
    fleet(pool, [stats("n1", cpu=2, labels={"disk": "ssd"}), stats("n2", cpu=3)])
    picky = {"name": "picky", "requests": {"cpu": 2}, "nodeSelector": {"disk": "ssd"}}
    gang = [{"name": "easy", "requests": {"cpu": 2}}, picky]
    assert pool.submit("gang", podSets=gang)[1] == "admitted gang#1 on n2,n1"


def test_a_flavor_with_quota_but_no_node_gives_way(pool):
    flavors = {name: {"nodeLabels": {"gpu": name}} for name in ("a100", "t4")}
    quotas = [{"flavor": name, "nominal": {GPU: 8}} for name in flavors]
    fleet(
        pool, [stats("n1", gpu=1, labels={"gpu": "t4"})], {"a": {"quotas": quotas}}, flavors=flavors
    )
    pool.submit("job", gpu=1)
    assert pods_of(pool, "job")["flavors"] == {GPU: "t4"}


def test_victims_free_a_whole_node_and_no_more(pool):
    queues = {"a": queue(gpu=99, within="LowerPriority")}
    fleet(pool, [stats("n1", gpu=2), stats("n2", gpu=2)], queues, placement="Spread")
    pool.send(*(submission(f"w{n}", gpu=1, maxRequeues=0) for n in range(4)))

    decisions = pool.submit("whole", gpu=2, priority=1)
    assert [d.split()[1] for d in decisions if d.startswith("evicted")] == ["w3#1", "w1#1"]
    assert decisions[-1] == "admitted whole#1 on n2"


def test_a_lender_takes_back_a_whole_node_and_not_scattered_devices(pool):
    queues = {"a": queue("c", gpu=2, reclaim="Any"), "b": queue("c", gpu=2)}
    fleet(pool, [stats("n1", gpu=2), stats("n2", gpu=2)], queues, placement="Spread")
    pool.send(*(submission(f"w{n}", "b", gpu=1) for n in range(4)))

    assert pool.submit("owner", gpu=2)[-1] == "admitted owner#1 on n2"
    assert pool.status("b")["admitted"] == 2


def test_queues_without_quotas_share_the_fleet_by_weighted_drf(pool):
    fleet(pool, [], {"a": {}, "b": {"weight": 2}}, fairSharing=True)
    pool.send(*(submission(f"a{n}", requests={"cpu": 1, "memory": 4}) for n in range(12)))
    pool.send(*(submission(f"b{n}", "b", requests={"cpu": 2, "memory": 1}) for n in range(12)))
    pool.node("n1", cpu=15, memory=36)

    # The dominant shares are 12/36 of the memory, and 12/15 of the CPUs at twice the weight.
    assert [pool.status(name)["admitted"] for name in "ab"] == [3, 6]


def test_a_retry_goes_to_another_node_where_there_is_one(pool):
    fleet(pool, [stats("n1", cpu=1), stats("n2", cpu=1)])
    pool.submit("job", cpu=1, maxRetries=2)

    assert pool.tell("completed", "job", outcome="Failed") == ["requeued job#1"]
    assert pool.wait(1) == ["admitted job#2 on n2"]
    assert pool.tell("completed", "job", outcome="Failed") == ["requeued job#2"]
    assert pool.wait(2.999) == []
    assert pool.wait(3) == ["admitted job#3 on n1"]


def test_adopted_work_keeps_its_devices_on_a_node_that_reports_later(pool):
    fleet(pool, [])
    adopted = submission("old", gpu=1, count=2, pods={"nodes": {"n1": 2}})
    pool.send(adopted | {"type": "workload.adopted"})
    pool.node("n1", gpu=3)
    pool.submit("new", gpu=1)

    assert [pods_of(pool, id)["devices"][GPU] for id in ("old", "new")] == [[[0], [1]], [[2]]]


@pytest.mark.parametrize(("nodes", "selected"), [(6, 6), (6, 4), (400, 400), (400, 200)])
def test_the_tally_counts_the_nodes_that_had_room_and_not_those_that_were_used(nodes, selected):
    pool = Pool(twin=False)
    pool.apply({"a": {}}, placement="Pack")
    zones = ["x"] * selected + ["y"] * (nodes - selected)
    pool.send(*(stats(f"n{n}", cpu=2, labels={"zone": zone}) for n, zone in enumerate(zones)))
    for used in range(selected):
        pool.engine.take_tally()
        pool.submit(f"w{used}", cpu=2, pods={"nodeSelector": {"zone": "x"}})
        tally, left = pool.engine.take_tally(), selected - used
        ((feasible, times),) = tally.feasible_nodes.items()
        assert (tally.evaluated_nodes, times) == ({selected: 1}, 1)
        assert feasible == (left if left < 48 else pytest.approx(left, rel=0.34))
