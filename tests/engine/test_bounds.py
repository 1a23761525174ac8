"""Searches and steps are bounded, and a replay stops just where they did."""

import json
import random
from collections import Counter

import pytest

from berth.engine import Engine, engine
from berth.engine.admission import planner
from berth.engine.admission.search import Plan, Search
from berth.engine.backfill import forecast, holders
from berth.engine.fleet import inventory
from berth.engine.fleet.gang import PodKind
from berth.engine.scheduling import claims, heads, throttle
from berth.engine.support.budget import OverBudget
from berth.engine.support.waitlist import Waitlist
from berth.engine.workloads import contenders
from berth.engine.workloads.shape import Shape
from berth.model.decisions import Admitted
from berth.model.state import Cuts
from berth.wire.codec import decoder, encode
from berth.wire.events import InvalidEvent, decode_event
from tests.engine.busy_pools import busy
from tests.engine.flavored_pools import flavored
from tests.engine.harness import GPU, Pool, decode_facts, facts_of, queue, stats, submission
from tests.engine.racked_pools import racked
from tests.engine.random_pools import stir
from tests.engine.test_random_fairness import fair
from tests.engine.test_why import HARD, HOSTS


def batches(pool):
    batch = []
    for event in pool.events:
        if event["type"] == "tick":
            yield batch, event["time"]
            batch = []
        else:
            batch.append(json.dumps(event).encode())


def lead_and_replay(pool, rng):
    """Events keep coming between the steps, and the replay often starts from a snapshot."""
    leader, follower, replay, cuts = Engine(()), Engine(()), Engine(()), []
    for lines, now in batches(pool):
        for part in [lines, *[[]] * rng.randrange(3)]:
            if not any(not node.static for node in leader.view.nodes()) and rng.random() < 0.3:
                replay = Engine([decode_facts(encode(each)) for each in leader.snapshot()])
            timers, size = rng.random() < 0.8, rng.choice([300, 1 << 20])
            taken = leader.step(list(map(decode_event, part)), now, timers=timers, max_bytes=size)
            stored = decoder(Cuts | None)(encode(leader.cuts))
            again = replay.replay(list(map(decode_event, part)), now, timers=timers, cuts=stored)
            assert encode(again) == encode(taken)
            leader.check()
            follower.follow(decode_facts(encode(leader.changes())))
            follower.check()
            cuts.append(stored)
    assert facts_of(replay) == facts_of(leader) == facts_of(follower)
    return [each for each in cuts if each]


@pytest.mark.slow
def test_a_replay_follows_the_cuts_of_steps_and_the_searches_that_were_put_off(monkeypatch):
    pools = [list(busy(seed, seed % 2, steps=20, twin=False))[-1] for seed in range(14)]
    pools += [list(stir(seed, seed % 2, twin=False))[-1] for seed in range(14)]
    pools += [list(racked(seed, steps=20, twin=False))[-1] for seed in range(12)]
    pools += [list(fair(seed, twin=False))[-1] for seed in range(20)]
    monkeypatch.setattr(engine, "STEP_UNITS", 150)
    monkeypatch.setattr(engine, "STEP_EVENTS", 20)
    monkeypatch.setattr(throttle, "_BUCKET_UNITS", 30)
    monkeypatch.setattr(throttle, "_ORDINARY_UNITS", 0)
    monkeypatch.setattr(throttle, "_SMALL_BUDGET", 6)
    cuts = [cut for n, pool in enumerate(pools) for cut in lead_and_replay(pool, random.Random(n))]
    assert sum(cut.after is not None for cut in cuts) > 100
    assert sum(bool(cut.picks) for cut in cuts) > 20


@pytest.mark.parametrize("seed", range(16))
def test_where_a_step_ends_changes_no_decision(seed, monkeypatch):
    generate = busy if seed % 4 < 2 else stir
    *_, whole = generate(seed, seed % 2, twin=False)
    monkeypatch.setattr(engine, "STEP_UNITS", 1)
    monkeypatch.setattr(engine, "STEP_EVENTS", 1)
    monkeypatch.setattr(forecast, "_RUNS_A_PIECE", 1)
    monkeypatch.setattr(contenders, "_GROUPS_A_PIECE", 1)
    *_, in_pieces = generate(seed, seed % 2, twin=False)
    assert in_pieces.decisions == whole.decisions


def test_a_step_that_ends_between_the_tries_of_a_search_changes_no_decision(monkeypatch):
    largest, cut_short = Search.largest, []

    def run_out(search):
        if (plan := largest(search)) and plan.victims and not plan.request.shape.slack:
            cut_short.append(plan)
            search.best = None
            raise OverBudget
        return plan

    def decisions():
        return [list(busy(seed, seed % 2, twin=False))[-1].decisions for seed in range(12)]

    monkeypatch.setattr(Search, "largest", run_out)
    whole = decisions()
    assert len(cut_short) > 20
    monkeypatch.setattr(engine, "STEP_UNITS", 1)
    assert decisions() == whole


def test_a_round_is_bounded_in_bytes():
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=100)})
    large = [submission(f"w{n}", cpu=1, payload="x" * 100_000) for n in range(25)]
    events = [decode_event(json.dumps(event).encode()) for event in large]
    counts = [len(pool.engine.step(events, 0, max_bytes=950_000)) - len(events)]
    while pool.engine.next_deadline() == 0:
        counts.append(len(pool.engine.step([], 0, max_bytes=950_000)))
    assert counts == [10, 10, 5]


def test_a_search_that_is_cut_short_holds_up_nobody_and_is_not_repeated_for_each_event(monkeypatch):
    pool, plan, searches = Pool(twin=False), heads.first_try, []
    monkeypatch.setattr(
        heads, "first_try", lambda r, *a: searches.append(r.workload.id) or plan(r, *a)
    )
    pool.apply({"a": {}}, placement="Pack", reserveAfterSeconds=0)
    pool.send(*HOSTS, HARD)
    for n in range(200):
        assert pool.submit(f"w{n}", gpu=0.001, at=n / 1000)[1].startswith(f"admitted w{n}#1")
    assert searches.count("job") == 1
    assert pool.why("job")["reason"] == "SearchCutShort"

    # It is not forgotten: a node that suits it sorts first, and is found within the budget.
    pool.node("a-large", gpu=17, labels={"host": "a-large"})
    pool.send(*({"type": "node.cordoned", "node": host["node"]} for host in HOSTS[2:]))
    pool.wait(1)
    assert pool.last("admitted", "job")["podSets"][0]["nodes"] == {"a-large": 1}


def test_a_queue_whose_searches_keep_failing_leaves_another_its_whole_budget():
    pool = Pool(twin=False)
    pool.apply({"a": {}, "b": queue(within="LowerPriority")}, placement="Pack")
    pool.send(*HOSTS, stats("cores", cpu=300))
    pool.send(*(submission(f"low{n}", "b", cpu=1) for n in range(300)))
    pool.send(*(HARD | {"id": f"hard{n}", "maxRuntimeSeconds": 9 + n} for n in range(30)))
    assert pool.status("a")["blocked"] == {"SearchCutShort": 30}
    assert len(pool.submit("urgent", "b", cpu=300, priority=1)) == 1 + 300


@pytest.mark.parametrize("others", [0, 40], ids=["a short line", "a long line"])
def test_a_search_that_was_put_off_has_its_turn(others, monkeypatch):
    monkeypatch.setattr(throttle, "_BUCKET_UNITS", 1000)
    pool = Pool(twin=False)
    pool.apply({"a": queue(within="LowerPriority")}, placement="Pack", reserveAfterSeconds=None)
    pool.send(*HOSTS, stats("cores", cpu=300))
    pool.send(*(submission(f"low{n}", cpu=1) for n in range(300)))
    pool.send(HARD, *(submission(f"large{n}", cpu=301 + n) for n in range(others)))
    assert len(pool.submit("urgent", cpu=300, priority=1)) == 1
    pool.wait(60)
    assert pool.last("admitted", "urgent")["podSets"][0]["nodes"] == {"cores": 1}


@pytest.mark.parametrize("more", [{}, {"memory": 1}])
def test_runs_of_other_flavors_cost_a_search_for_victims_nothing(more, monkeypatch):
    pool = Pool(twin=False)
    quotas = [
        {"flavor": "cores", "nominal": {"cpu": 2000}},
        {"flavor": "cards", "nominal": {GPU: 1} | more},
    ]
    pool.apply({"a": queue(within="LowerPriority", more={"quotas": quotas})})
    pool.submit("train", requests={GPU: 1} | more)
    pool.send(*(submission(f"newer{n}", cpu=1) for n in range(2000)))
    monkeypatch.setattr(inventory, "SEARCH_UNITS", 100)
    answers = pool.submit("urgent", requests={GPU: 1} | more, priority=1)
    assert answers[1] == "evicted train#1 InQueuePreemption by urgent"


@pytest.mark.parametrize("seed", range(4))
def test_a_preemptor_counts_on_just_the_work_below_its_priority(seed):
    rng, pool = random.Random(seed), Pool()
    running = {f"r{n}": rng.randrange(-1000, 1000) for n in range(60)}
    pool.apply({"a": queue(cpu=60, within="LowerPriority")}, evictionGraceSeconds=0)
    pool.send(*(submission(id, cpu=1, priority=p, maxRequeues=0) for id, p in running.items()))
    for n in range(20):
        priority = rng.randrange(-1000, 1000)
        room = 60 - len(running) + sum(other < priority for other in running.values())
        assert len(pool.submit(f"large{n}", cpu=room + 1, priority=priority)) == 1
        pool.send({"type": "workload.cancelled", "id": f"large{n}"})
        gone = min(running, key=running.get)
        pool.send({"type": "workload.completed", "id": gone, "attempt": 1})
        del running[gone]
    room = 60 - len(running) + sum(other < 500 for other in running.values())
    assert pool.submit("exact", cpu=room, priority=500)[-1] == "admitted exact#1"


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_preemptor_finds_its_nodes_behind_more_small_runs_than_it_could_try(nodes, monkeypatch):
    monkeypatch.setattr(inventory, "SEARCH_UNITS", 1500)
    pool = Pool()
    pool.apply({"a": queue(within="LowerPriority")}, placement="Spread", evictionGraceSeconds=0)
    pool.send(*(stats(f"n{n}", cpu=64, gpu=8) for n in range(64)))
    priorities = [3, 1, 9, 2, 9, 4, 0, 5] + [5, 9] * 28
    pool.send(*(submission(f"gpu{n}", gpu=8, priority=p) for n, p in enumerate(priorities)))
    pool.send(*(submission(f"small{n}", cpu=1) for n in range(800)))
    answers = pool.submit("urgent", cpu=1, gpu=8, count=nodes, priority=6)
    evicted = {answer.split()[1] for answer in answers if answer.startswith("evicted")}
    assert evicted == set(["gpu6#1", "gpu1#1", "gpu3#1"][:nodes])
    assert any(answer.startswith("admitted urgent#1") for answer in answers)


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize(("placement", "gpus"), [("Pack", 2400), ("None", 8000)])
def test_a_gang_may_evict_more_runs_than_one_budget_covers(placement, gpus, fair):
    pool, nodes = Pool(twin=False), gpus // 8
    queues = {"a": queue("all", reclaim="Any", gpu=gpus), "b": queue("all", gpu=0)}
    pool.apply(queues, placement=placement, fairSharing=fair, evictionGraceSeconds=0)
    pool.send(*(stats(f"n{n}", gpu=8) for n in range(nodes)))
    pool.send(*(submission(f"small{n}", "b", gpu=1) for n in range(gpus)))
    answers = pool.submit("large", gpu=8, count=nodes - 1)
    assert sum(answer.startswith("evicted") for answer in answers) == gpus - 8
    assert any(answer.startswith("admitted large#1") for answer in answers)


@pytest.mark.slow
def test_a_second_try_finds_victims_wherever_a_whole_search_does(monkeypatch):
    largest, found = Search.largest, Counter()

    def run_out(search):
        plan = largest(search)
        if not (plan and plan.victims) or plan.request.shape.slack:
            return plan
        found[plan.request.workload] += 1
        search.best = None
        raise OverBudget

    def plan(request, rules, units):
        before, answer = found[request.workload], planner.plan(request, rules)
        assert found[request.workload] == before or isinstance(answer, Plan)
        return answer

    monkeypatch.setattr(Search, "largest", run_out)
    monkeypatch.setattr(heads, "first_try", plan)
    for seed in range(30):
        list(busy(seed, seed % 2, twin=False))
    assert found.total() > 100


def test_one_victim_that_lets_go_costs_no_look_at_every_claim(monkeypatch):
    pool, awaited, looks = Pool(twin=False), claims.room_awaited, []
    pool.apply({"a": queue(cpu=200, within="LowerPriority")}, evictionGraceSeconds=600)
    pool.send(*(submission(f"low{n}", cpu=1) for n in range(200)))
    pool.send(*(submission(f"high{n}", cpu=1, priority=1) for n in range(200)))
    monkeypatch.setattr(claims, "room_awaited", lambda w: looks.append(w) or awaited(w))
    for n in range(200):
        answers = pool.send({"type": "workload.stopped", "id": f"low{n}", "attempt": 1})
        assert answers[-1] == f"admitted high{n}#1"
    assert len(looks) <= 2 * 200


def test_queues_without_tokens_are_left_alone_until_they_have_one(monkeypatch):
    pool, ready_at, looks = Pool(twin=False), heads.tokens_ready_at, []
    limit = {"rateLimit": {"perSecond": 1, "burst": 1}}
    pool.apply({f"q{n}": queue("all", cpu=9, more=limit) for n in range(200)})
    monkeypatch.setattr(heads, "tokens_ready_at", lambda *a: looks.append(a) or ready_at(*a))
    pool.send(*(submission(f"w{n}", f"q{n // 2}", cpu=1) for n in range(400)))
    assert sum(answer.startswith("admitted") for answer in pool.wait(1)) == 200
    assert len(looks) <= 10 * 400


@pytest.mark.parametrize("within", ["Never", "LowerPriority"])
@pytest.mark.parametrize("fair", [False, True])
def test_queues_that_borrow_in_their_first_flavor_are_not_all_looked_at_for_each_pick(
    fair, within, monkeypatch
):
    pool, plan, looks = Pool(twin=False), heads.first_try, []
    quotas = [{"flavor": flavor, "nominal": {"cpu": 2}} for flavor in "xyz"]
    pool.apply(
        {f"q{n}": queue("all", within=within, more={"quotas": quotas}) for n in range(200)},
        fairSharing=fair,
    )
    monkeypatch.setattr(heads, "first_try", lambda *a: looks.append(a) or plan(*a))
    answers = pool.send(*(submission(f"w{n}", f"q{n % 100}", cpu=1) for n in range(1200)))
    assert sum(answer.startswith("admitted") for answer in answers) == 1200
    assert len(looks) <= 5 * 1200


@pytest.mark.parametrize("seed", range(24))
def test_no_better_flavor_is_missed_by_a_queue_that_is_not_looked_at(seed):
    pool = flavored(seed)
    admitted = [each for each in pool.decisions if each["type"] == "workload.admitted"]
    assert len({each["podSets"][0]["flavors"]["cpu"] for each in admitted}) > 1
    lead_and_replay(pool, random.Random(seed))


@pytest.mark.parametrize("reclaims", [False, True], ids=["comes free", "can be reclaimed"])
def test_a_queue_goes_first_once_a_flavor_of_its_own_is_to_be_had_during_a_round(reclaims):
    def quotas(x, y):
        return {"quotas": [{"flavor": f, "nominal": {"cpu": n}} for f, n in (("x", x), ("y", y))]}

    pool, eager = Pool(twin=False), {"flavorFungibility": {"whenCanPreempt": "MayStopSearch"}}
    queues = {
        "a": queue("all", reclaim="Any" if reclaims else "Never", more=quotas(1, 0) | eager),
        "b": queue("all", more=quotas(0, 0) | {"preemption": {"minRuntimeSeconds": 10}}),
        "lender": queue("all", more=quotas(0, 100)),
    }
    pool.apply(queues, evictionGraceSeconds=0)
    pool.submit("borrower", "b", cpu=1)

    def admitted(events, now):
        lines = [decode_event(json.dumps(event).encode()) for event in events]
        taken = pool.engine.step(lines, now, max_bytes=2000)
        return [each.id for each in taken if type(each) is Admitted]

    burst = [*(submission(f"w{n}", "b", cpu=1) for n in range(50)), submission("last", cpu=1)]
    assert 0 < len(admitted(burst, 0)) < 50
    end = {"type": "workload.completed", "id": "borrower", "attempt": 1}
    assert admitted([] if reclaims else [end], 10_000)[0] == "last"


@pytest.mark.parametrize("size", [1, 20], ids=["waiting for room", "too large for any node"])
def test_a_long_line_is_made_ready_for_holds_over_several_steps(size, monkeypatch):
    pool, lane, room = Pool(twin=False), Shape.lane, holders._with_room
    pool.apply({"a": {}}, placement="Pack", reserveAfterSeconds=10)
    pool.send(stats("n", cpu=10), submission("running", cpu=10))
    pool.send(*(submission(f"w{n}", cpu=f"{1000 * size + n}m") for n in range(3000)))
    steps = []
    monkeypatch.setattr(Shape, "lane", lambda *a: steps[-1].update(["lane"]) or lane(*a))
    monkeypatch.setattr(holders, "_with_room", lambda *a: steps[-1].update(["room"]) or room(*a))
    monkeypatch.setattr(engine, "STEP_UNITS", 200)
    while (deadline := pool.engine.next_deadline()) is not None and deadline <= 11_000:
        steps.append(Counter())
        pool.engine.step([], 11_000)
    assert sum(step["lane"] for step in steps) >= 3000
    assert max(step.total() for step in steps) < 600


def test_queues_that_all_change_at_once_are_taken_off_the_waitlist_over_several_steps(monkeypatch):
    pool, drop, steps = Pool(twin=False), Waitlist.drop, []
    queues = {f"q{n}": queue("all", cpu=100) for n in range(100)}
    pool.apply(queues, reserveAfterSeconds=10)
    pool.submit("running", "q0", cpu=10_000)
    pool.send(*(submission(f"w{n}", f"q{n // 12}", cpu=4096 >> n % 12) for n in range(1200)))

    def counting(waitlist, item):
        steps[-1] += len(waitlist.get(item, ()))
        drop(waitlist, item)

    monkeypatch.setattr(Waitlist, "drop", counting)
    monkeypatch.setattr(engine, "STEP_UNITS", 20)
    events = [submission(f"more{n}", name, cpu=3) for n, name in enumerate(queues)]
    steps.append(0)
    pool.engine.step([decode_event(json.dumps(event).encode()) for event in events], 1000)
    while (deadline := pool.engine.next_deadline()) is not None and deadline <= 11_000:
        steps.append(0)
        pool.engine.step([], 11_000)
    assert sum(steps) > 300
    assert max(steps) < 100


def test_holds_that_begin_together_do_not_each_look_at_every_size_of_node(monkeypatch):
    pool, fit, looks = Pool(twin=False), PodKind.fit, []
    queues = {f"q{n}": queue(cpu=1) for n in range(100)}
    pool.apply(queues, placement="Pack", reserveAfterSeconds=10)
    pool.send(*(stats(f"n{n}", cpu=10 + n) for n in range(100)))
    pool.send(*(submission(f"w{n}", f"q{n // 2}", cpu=1) for n in range(200)))
    monkeypatch.setattr(PodKind, "fit", lambda *a: looks.append(a) or fit(*a))
    pool.wait(11)
    assert 100 <= len(looks) <= 1000


@pytest.mark.parametrize(
    ("limit", "pods"),
    [
        (128, lambda n: {"requests": {f"r{i}": 1 for i in range(n)}}),
        (1024, lambda n: {"nodeSelector": {f"k{i}": "v" for i in range(n)}}),
        (1024, lambda n: {"tolerations": [{"key": f"k{i}"} for i in range(n)]}),
        (1024, lambda n: {"nodeAffinity": [[{"key": GPU, "operator": "Exists"}]] * n}),
    ],
)
def test_a_workload_past_a_limit_is_refused_at_once(limit, pods):
    decode_event(json.dumps(submission("w", podSets=[pods(limit)])).encode())
    with pytest.raises(InvalidEvent, match=f"over the limit of {limit:,}") as caught:
        decode_event(json.dumps(submission("w", podSets=[pods(limit + 1)])).encode())
    assert caught.value.cause == "limit"
