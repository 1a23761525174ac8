"""The settings of queues and of the pool."""

from tests.engine.harness import queue, submission


def test_strict_fifo_lets_nothing_pass_its_head(pool):
    strict = queue(cpu=2, more={"queueingStrategy": "StrictFIFO"})
    pool.apply({"a": strict, "b": queue(cpu=2)})
    for name in "ab":
        pool.send(submission(f"{name}-runs", name, cpu=1), submission(f"{name}-big", name, cpu=2))

    assert pool.submit("a-small", "a", cpu=1) == ["queued a-small"]
    assert pool.submit("b-small", "b", cpu=1) == ["queued b-small", "admitted b-small#1"]


def test_an_admission_says_what_is_borrowed_and_carries_the_flavors_terms(pool):
    spot = {
        "nodeLabels": {"capacity": "spot"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    }
    pool.apply({name: queue("c", cpu=2) for name in "ab"}, flavors={"default": spot})
    pool.submit("job", cpu=3.5, pods={"nodeSelector": {"zone": "x"}}, payload={"n": [1]})

    admitted = pool.last("admitted", "job")
    assert (admitted["borrowing"], admitted["borrowed"]) == (True, {"default": {"cpu": 1.5}})
    assert admitted["payload"] == {"n": [1]}
    assert admitted["podSets"][0]["nodeSelector"] == {"zone": "x", "capacity": "spot"}
    assert admitted["podSets"][0]["tolerations"] == spot["tolerations"]


def test_pods_are_charged_unasked_and_ignored_resources_not_at_all(pool):
    pool.apply({"a": queue(cpu=10, pods=3)}, ignoredResources=["example.com/"])
    pods = [{"count": 3, "requests": {"cpu": 1, "example.com/licence": 1}}]
    pool.submit("three", podSets=pods)

    assert pool.last("admitted", "three")["podSets"][0]["flavors"] == dict.fromkeys(
        ["cpu", "pods"], "default"
    )
    assert pool.submit("fourth", cpu=1) == ["queued fourth"]


def test_an_alias_names_a_queue_in_its_namespace_or_in_any(pool):
    pool.apply({"a": queue(cpu=9, more={"aliases": ["team/train", "any"]})})

    assert pool.submit("one", "train", cpu=1, namespace="team")[0] == "queued one"
    assert pool.last("queued", "one")["queue"] == "a"
    assert pool.submit("two", "any", cpu=1)[0] == "queued two"
    assert pool.submit("three", "train", cpu=1) == ["rejected three UnknownQueue"]


def test_a_held_queue_keeps_its_work_and_a_drained_one_gives_it_up(pool):
    pool.apply({"a": queue(cpu=2)})
    pool.submit("runs", cpu=1)

    assert pool.apply({"a": queue(cpu=2, more={"stopPolicy": "Hold"})}) == []
    assert pool.submit("waits", cpu=1) == ["queued waits"]
    drained = queue(cpu=2, more={"stopPolicy": "HoldAndDrain"})
    assert pool.apply({"a": drained}) == ["evicted runs#1 QueueStopped"]
    assert pool.tell("stopped", "runs") == ["requeued runs#1"]
    assert pool.apply({"a": queue(cpu=2)}) == ["admitted runs#2", "admitted waits#1"]


def test_a_stopped_queue_lends_and_gives_no_victims(pool):
    pool.apply({"a": queue("c", cpu=1, reclaim="Any"), "b": queue("c", cpu=2)})
    pool.submit("borrows", "b", cpu=3)
    held = queue("c", cpu=2, more={"stopPolicy": "Hold"})
    pool.apply({"a": queue("c", cpu=1, reclaim="Any"), "b": held})

    assert pool.submit("owner", cpu=1) == ["queued owner"]
    pool.tell("completed", "borrows")
    assert pool.submit("loan", cpu=2) == ["queued loan", "admitted loan#1"]


def test_a_removed_queue_is_held_until_it_is_empty(pool):
    pool.apply({"a": queue(cpu=1), "b": queue(cpu=1)})
    pool.send(submission("runs", cpu=1), submission("waits", cpu=1))
    pool.apply({"b": queue(cpu=1)})

    assert pool.tell("completed", "runs") == ["finished runs#1 Succeeded"]
    assert pool.why("waits")["reason"] == "QueueStopped"
    pool.tell("cancelled", "waits")
    assert pool.engine.view.queue_names() == ["b"]
    assert pool.submit("late", cpu=1) == ["rejected late UnknownQueue"]


def test_a_config_applies_only_on_top_of_the_revision_that_it_names(pool):
    pool.apply({"a": queue(cpu=1)})
    change = {"type": "config.applied", "config": {}}

    assert pool.send(change | {"ifRevision": 0}) == ["config.rejected"]
    assert pool.send(change | {"ifRevision": 1}) == ["config.accepted"]
    assert pool.decisions[-1]["revision"] == 2


def test_a_gang_larger_than_the_burst_starts_on_a_full_bucket_and_leaves_a_debt(pool):
    pool.apply({"a": queue(cpu=99, more={"rateLimit": {"perSecond": 1, "burst": 2}})})
    pool.submit("first", cpu=1)

    # The tokens are kept for the gang, although the small one behind it could have used one.
    assert len(pool.send(submission("gang", cpu=1, count=5), submission("small", cpu=1))) == 2
    assert pool.wait(60) == ["admitted gang#1", "admitted small#1"]
    assert [d["time"] for d in pool.decisions[-2:]] == [1000, 5000]


def test_the_pools_rate_limit_serves_all_queues_in_order(pool):
    pool.apply({name: queue(cpu=9) for name in "ab"}, rateLimit={"perSecond": 10, "burst": 1})
    pool.send(submission("a1", cpu=1), submission("b1", "b", cpu=1), submission("a2", cpu=1))

    assert (pool.wait(0.1), pool.wait(0.2)) == (["admitted b1#1"], ["admitted a2#1"])


def test_a_tenant_cannot_use_anothers_queue_touch_its_work_or_block_its_ids(pool):
    pool.apply(
        {name: queue(cpu=1, more={"tenant": name}) for name in "ab"} | {"open": queue(cpu=1)}
    )

    assert pool.submit("b/x", "a", cpu=1, tenant="b") == ["rejected b/x NotAllowed"]
    assert pool.submit("a/job", "b", cpu=1, tenant="b") == ["rejected a/job NotAllowed"]
    assert pool.submit("a/job", "open", cpu=1) == ["rejected a/job NotAllowed"]
    pool.tell("cancelled", "a/job", tenant="b")
    assert pool.submit("a/job", cpu=1, tenant="a") == ["queued a/job", "admitted a/job#1"]
    assert pool.tell("cancelled", "a/job", tenant="b") == pool.tell("cancelled", "a/job") == []
    assert pool.tell("cancelled", "a/job", tenant="a") == ["evicted a/job#1 Cancelled"]


def test_fair_sharing_spares_work_that_would_take_its_room_straight_back(pool):
    def team(a100, h100):
        quotas = [{"flavor": f, "nominal": {"cpu": n}} for f, n in [("a100", a100), ("h100", h100)]]
        return queue("c", reclaim="Any", more={"quotas": quotas})

    flavors = {name: {"nodeLabels": {"gpu": name}} for name in ("a100", "h100")}
    pool.apply({"a": team(0, 2), "b": team(8, 2)}, flavors=flavors, fairSharing=True)
    pool.send(*(submission(f"sweep{n}", cpu=1) for n in range(12)))
    h100 = {"nodeSelector": {"gpu": "h100"}}

    # Queue a borrows all the A100s, but only two of its four H100s.
    assert pool.submit("three", "b", cpu=3, pods=h100) == ["queued three"]
    assert len(pool.submit("two", "b", cpu=2, pods=h100)) == 3
