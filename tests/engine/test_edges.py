"""Rare orders of events, and the work that long lines may cost."""

import random

import pytest

from berth.engine.backfill import reservation
from berth.engine.scheduling import heads
from tests.engine.harness import GPU, Pool, queue, stats, submission


def adoption(id, queue="a", *, pods=None, **fields):
    return submission(id, queue, pods=pods, **fields) | {"type": "workload.adopted"}


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a function. Unlike a time, that is the same on every machine."""

    def count(owner, name):
        original, made = getattr(owner, name), []
        monkeypatch.setattr(owner, name, lambda *args: made.append(1) or original(*args))
        return made

    return count


def test_on_equal_shares_another_queue_gives_a_victim_before_the_preemptors_own(pool):
    queues = {
        "a": queue("org", cpu=0, within="LowerPriority", reclaim="Any"),
        "b": queue("org", cpu=0),
        "owner": queue("org", cpu=3),
    }
    pool.apply(queues, fairSharing=True, fairSharingStrategies=["LessThanInitialShare"])
    pool.send(adoption("theirs", "b", cpu=3, priority=1), adoption("mine", cpu=2))
    # Both shares are 1 with the newcomer, so `theirs` is tried first, and is safe.
    assert pool.submit("new", cpu=1, priority=2) == ["queued new"]


def test_an_adopted_gang_is_lost_once_when_none_of_its_nodes_shows_up(pool):
    pool.apply({"a": {}}, placement="Pack", evictionGraceSeconds=0)
    pool.send(adoption("gang", cpu=1, count=2, pods={"nodes": {"n1": 1, "n2": 1}}))
    assert pool.wait(61) == ["evicted gang#1 NodeLost", "requeued gang#1"]


def test_a_node_that_shows_up_late_is_not_forgotten_for_its_earlier_absence(pool):
    pool.apply({"a": {}}, placement="Pack", forgetNodesAfterSeconds=100)
    pool.send(adoption("w", cpu=1, pods={"nodes": {"n1": 1}}))
    assert pool.wait(100) == ["evicted w#1 NodeLost", "requeued w#1"]
    assert pool.node("n1", cpu=1) == ["admitted w#2 on n1"]
    pool.tell("completed", "w")
    pool.wait(1000)
    assert [node.node for node in pool.engine.view.nodes()] == ["n1"]


def test_adopted_pods_take_the_lowest_devices_that_are_free(pool):
    pool.apply({"a": {}}, placement="Pack")
    pool.send(adoption("told", gpu=0.5, pods={"nodes": {"n1": 1}, "devices": {GPU: [[1]]}}))
    pool.send(adoption("whole", gpu=2, count=2, pods={"nodes": {"n1": 2}}))
    pool.send(adoption("halves", gpu=0.5, count=3, pods={"nodes": {"n1": 3}}))
    assert pool.last("admitted", "whole")["podSets"][0]["devices"] == {GPU: [[0, 2], [3, 4]]}
    assert pool.last("admitted", "halves")["podSets"][0]["devices"] == {GPU: [[1], [5], [5]]}


@pytest.mark.parametrize(
    ("first", "fate"), [("completed", "finished gang#1 Succeeded"), ("stopped", "requeued gang#1")]
)
def test_an_evicted_gang_is_done_only_if_every_node_succeeded(pool, first, fate):
    pool.apply({"a": queue(within="LowerPriority")}, placement="Pack")
    pool.send(stats("n1", cpu=1), stats("n2", cpu=1), submission("gang", cpu=1, count=2))
    pool.submit("urgent", cpu=1, priority=1)
    assert pool.tell(first, "gang", node="n1") == []
    assert pool.tell("completed", "gang", node="n2")[0] == fate


def test_a_line_of_unlike_workloads_is_not_gone_through_for_each_event(calls):
    pool, looks = Pool(twin=False), calls(heads, "first_try")
    pool.apply({"a": queue("org", cpu=2), "b": queue("org", cpu=2)})
    for index in range(300):
        pool.submit(f"w{index}", cpu=1, maxRuntimeSeconds=9000 + index, at=index)
    for index in range(200):
        assert pool.tell("completed", f"w{index}", at=1000)[1:] == [f"admitted w{index + 4}#1"]
    assert len(looks) < 2000


def test_backfills_that_end_in_time_share_one_reservation(calls):
    pool, made = Pool(twin=False), calls(reservation.Reservation, "__init__")
    pool.apply({"a": queue(cpu=100)}, reserveAfterSeconds=0)
    pool.submit("long", cpu=1, maxRuntimeSeconds=1000)
    small = [submission(f"w{index}", cpu=1, maxRuntimeSeconds=10) for index in range(50)]
    assert pool.send(submission("big", cpu=100), *small)[-1] == "admitted w49#1"
    assert len(made) == 1
    assert pool.submit("late", cpu=1, maxRuntimeSeconds=2000) == ["queued late"]


@pytest.mark.parametrize("first_is_safe", [False, True])
def test_a_refusal_does_not_speak_for_work_of_another_class(pool, first_is_safe):
    """Only work that cannot be preempted may take victims that would reclaim their room."""

    def quotas(a100, h100):
        nominal = {"a100": a100, "h100": h100}
        return {"quotas": [{"flavor": f, "nominal": {"cpu": n}} for f, n in nominal.items()]}

    pool.apply(
        {
            "a": queue("c", reclaim="Any", more=quotas(0, 2)),
            "b": queue("c", reclaim="Any", more=quotas(8, 2)),
        },
        flavors={name: {"nodeLabels": {"gpu": name}} for name in ("a100", "h100")},
        classes={"safe": {"preemptible": False}},
        fairSharing=True,
        evictionGraceSeconds=0,
        reserveAfterSeconds=None,
    )
    pool.send(*(submission(f"s{n}", cpu=1) for n in range(12)))
    wants = {"cpu": 3, "pods": {"nodeSelector": {"gpu": "h100"}}}
    if not first_is_safe:
        assert pool.submit("plain", "b", **wants) == ["queued plain"]
    assert pool.submit("safe", "b", priorityClass="safe", **wants)[-1] == "admitted safe#1"


@pytest.mark.parametrize("beside", [{}, {"priority": 0}])
def test_a_class_above_the_queues_highest_priority_is_not_allowed(pool, beside):
    classes = {"top": {"priority": 1000, "preemptible": False}, "low": {"priority": 10}}
    pool.apply({"a": queue(cpu=8, more={"maxPriority": 10})}, classes=classes)
    assert pool.submit("w", cpu=1, priorityClass="top", **beside) == ["rejected w NotAllowed"]
    assert pool.submit("w", cpu=1, priorityClass="low", **beside) == ["queued w", "admitted w#1"]


def test_pressure_evicts_only_work_that_still_has_pods_on_the_node(pool):
    short = stats("n1", cpu=2, more={"stats": {"memory": {"total": 64e9, "available": 0}}})
    pool.apply({"a": {}}, placement="Pack")
    pool.send(stats("n1", cpu=2), submission("urgent", cpu=1, priority=9))
    pool.send(stats("n2", cpu=1), submission("gang", cpu=1, count=2))
    pool.tell("completed", "gang", node="n1")
    pool.send(short, at=1)
    assert pool.send(short, at=40) == ["evicted urgent#1 NodePressure"]
    pool.tell("stopped", "urgent")
    assert pool.send(short, at=80) == []


def test_looking_at_a_paused_pool_shows_no_room_held_for_cancelled_work(pool):
    queues = {"a": queue(cpu=2)}
    pool.apply(queues, reserveAfterSeconds=0)
    pool.send(submission("runs", cpu=1), submission("big", cpu=2))
    pool.apply(queues, reserveAfterSeconds=0, paused=True)
    assert pool.status("a")["reserved"] == {"default": {"cpu": 2}}
    pool.tell("cancelled", "big")
    assert pool.status("a")["reserved"] == {}


@pytest.mark.parametrize("seed", range(6))
def test_a_large_group_keeps_its_order_as_work_leaves_and_changes_priority(seed):
    rng, pool, priorities = random.Random(seed), Pool(twin=False), {}
    pool.apply({"a": queue(cpu=200)}, paused=True)
    for n in range(400):
        name, draw = rng.choice([*priorities, None]), rng.random()
        if name is None or draw < 0.5 - n / 1000:
            priorities[f"w{n}"] = int(rng.random() < 0.2)
            pool.submit(f"w{n}", cpu=1, priority=priorities[f"w{n}"])
        elif draw < 0.75:
            priorities[name] = rng.randrange(2)
            pool.tell("reprioritized", name, priority=priorities[name])
        elif n > 150:
            del priorities[name]
            pool.tell("cancelled", name)
        pool.engine.check()
    in_order = sorted(priorities, key=lambda name: -priorities[name])
    assert pool.apply({"a": queue(cpu=200)}) == [f"admitted {name}#1" for name in in_order]
