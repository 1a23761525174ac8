"""An engine that follows answers from its index just as it would by walking all that it holds."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.engine.query import entries
from berth.model.indexes import write_ranges
from berth.model.listings import Paging, QueueQuery, WorkloadQuery
from berth.model.quantity import Resources
from berth.model.status import INELIGIBLE_REASONS
from berth.model.text import natural_order
from tests.engine.harness import Pool, decode_facts, encode, queue, stats, submission
from tests.engine.random_pools import stir

SEEDS = range(int(os.environ.get("BERTH_TEST_SEEDS", "12")))
AMPLE = 10**9


@pytest.fixture(autouse=True)
def _short_chunks(monkeypatch):
    monkeypatch.setattr(entries, "_MAX_CHUNK", 4)


def send(pool, *events, **at):
    pool.send(*events, **at)
    follow(pool)


def follow(pool):
    pool.follower.follow(decode_facts(encode(pool.engine.changes())))


def walked(view, query):
    """The listing as `berth workloads` first made it."""

    def order(w):
        if w.position:
            return True, w.queue, w.position, ""
        return w.state == "waiting", w.queue, 0, natural_order(w.id)

    def matches(w):
        is_eligible = w.reason not in INELIGIBLE_REASONS
        return (
            w.state in (query.state or [w.state])
            and w.queue in (query.queue or [w.queue])
            and query.reason in (None, w.reason)
            and query.array in (None, w.array)
            and query.user in (None, w.user)
            and query.name in (None, w.name or w.array or w.id)
            and query.node in (None, *w.nodes)
            and w.id.startswith(query.prefix or "")
            and query.search.lower() in f"{w.id} {w.name or ''} {w.user or ''} {w.queue}".lower()
            and query.eligible in (None, is_eligible if w.state == "waiting" else None)
            and (query.until is None or w.submitted_time < query.until)
        )

    rows = {}
    for w in sorted(filter(matches, view.workloads()), key=order):
        key = (w.array, w.state, w.reason, w.priority) if w.array and query.fold else w.id
        rows.setdefault(key, []).append(w)
    return [added_up(alike) for alike in rows.values()]


def added_up(alike):
    if len(alike) == 1:
        return alike[0]
    return replace(
        alike[0],
        id=alike[0].array,
        index=None,
        indexes=write_ranges(sorted(w.index for w in alike)),
        tasks=len(alike),
        pods=sum(w.pods for w in alike),
        requests=Resources(sum((Counter(w.requests.amounts) for w in alike), Counter())),
        nodes=dict(sum((Counter(w.nodes) for w in alike), Counter())),
        since=min(w.since for w in alike),
    )


def paged(survey, query, units):
    page = survey.workloads(query, None, units)
    rows, total = page.items, page.total
    while page.next:
        page = survey.workloads(query, page.next, units)
        assert len(page.items) <= query.limit
        rows += page.items
    assert total == len(rows) or (total is None and units != AMPLE)
    return rows


def random_query(rng, all_):
    like = rng.choice(all_)
    filters = {
        "state": tuple(rng.sample(["waiting", "admitted", "running", "evicting"], 2)),
        "queue": (like.queue,),
        "reason": like.reason,
        "array": like.array,
        "user": like.user,
        "name": like.name or like.array or like.id,
        "node": next(iter(like.nodes), None),
        "prefix": like.id[: rng.randint(1, len(like.id))],
        "search": like.id[rng.randrange(len(like.id)) :].upper(),
        "eligible": rng.random() < 0.5,
        "until": like.submitted_time + 1,
    }
    chosen = dict(rng.sample(sorted(filters.items()), rng.randrange(3)))
    return WorkloadQuery(**chosen, fold=rng.random() < 0.5, limit=rng.choice([1, 3, 50]))


def compare(rng, engine):
    view, survey = engine.view, engine.view.survey()
    all_ = walked(view, WorkloadQuery())
    assert paged(survey, WorkloadQuery(limit=7), AMPLE) == all_
    for query in [random_query(rng, all_) for _ in range(4 if all_ else 0)]:
        assert paged(survey, query, rng.choice([1, AMPLE])) == walked(view, query), query
    for each in rng.sample(all_, min(len(all_), 3)):
        explained = survey.explain(each.id, 0)
        assert explained.position == each.position
        assert explained == view.explain(each.id, 0)

    waiting = [w for w in all_ if w.position or w.reason == "NoConfig"]
    firsts = {w.array or w.id: w for w in reversed(waiting)}.values()
    expected = sorted((w.position, -w.priority, w.submitted_time) for w in firsts)
    offset = rng.randrange(len(expected) + 1)
    page = survey.across_queues("waiting", (), Paging(offset=offset, limit=3), AMPLE)
    found = [(w.position, -w.priority, w.submitted_time) for w in page.items]
    assert found == expected[offset:][:3]
    assert page.total == len(expected)

    for _ in survey.refresh_queues(1):
        pass
    assert survey.queues(QueueQuery(), AMPLE) == survey.queues(QueueQuery(), None)


@pytest.mark.parametrize("seed", SEEDS)
def test_under_any_policy(seed):
    rng = random.Random(seed)
    for pool in stir(seed, placing=seed % 2 == 1, twin=False):
        follow(pool)
        if rng.random() < 0.5:
            compare(rng, pool.follower)


def workflow_event(rng, pool, serial):
    live = list(pool.engine.view.workloads())
    if not live or rng.random() < 0.25:
        more = rng.choice([{}, {}, {"gates": ["g"]}, {"notBeforeTime": pool.now + 5000}])
        if rng.random() < 0.6:
            indexes = rng.choice(["0-11", "0-11", "20,3,9-12", "1-21:4"])
            more["array"] = {"indexes": indexes} | rng.choice([{}, {"maxRunning": 2}])
        if live and rng.random() < 0.4:
            parent = rng.choice(live)
            paired = {"sameIndex": True} if parent.array and "array" in more else {}
            if paired:
                more["array"]["indexes"] = pool.engine.view.submission(parent.id).array.indexes
            more["after"] = [{"id": parent.array or parent.id, **paired}]
        more |= rng.choice([{}, {"user": "ann"}, {"name": "Nightly"}])
        cpu, priority = rng.choice([1, 2]), rng.randrange(3)
        return submission(f"w{serial % 25}", rng.choice("ab"), cpu=cpu, priority=priority, **more)
    holding = [w for w in live if w.state != "waiting"]
    if holding and rng.random() < 0.4:
        kind, target = rng.choice(["started", "completed", "stopped"]), rng.choice(holding)
        return {"type": f"workload.{kind}", "id": target.id, "attempt": target.attempt}
    target = rng.choice(live)
    return {"id": rng.choice([target.id, target.array or target.id])} | rng.choice(
        [
            {"type": "workload.cancelled"},
            {"type": "workload.held", "gate": "g"},
            {"type": "workload.released", "gate": "g"},
            {"type": "workload.released", "gate": "g"},
            {"type": "workload.reprioritized", "priority": rng.randrange(3)},
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_with_arrays_gates_and_dependencies(seed):
    rng, pool = random.Random(seed), Pool(twin=False)
    strategy = {"queueingStrategy": "StrictFIFO"}
    queues = {"a": queue(cpu=5, within="LowerPriority"), "b": queue(cpu=3, more=strategy)}
    send(pool, stats("n0", cpu=4), stats("n1", cpu=4), submission("early", cpu=1))
    compare(rng, pool.follower)
    pool.apply(queues, placement=["None", "Pack"][seed % 2], idRetentionSeconds=1)
    for serial in range(80):
        send(pool, workflow_event(rng, pool, serial), at=serial)
        if rng.random() < 0.4:
            compare(rng, pool.follower)


def test_a_cursor_skips_and_repeats_nothing_while_the_line_changes():
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=1)}, paused=True)
    send(pool, *[submission(f"w{n}", cpu=1) for n in range(10)])
    survey, query = pool.follower.view.survey(), WorkloadQuery(limit=4)
    first = survey.workloads(query, None, AMPLE)
    gone = [{"type": "workload.cancelled", "id": id} for id in ("w0", "w3", "w4")]
    send(pool, *gone, submission("urgent", cpu=1, priority=9))
    second = survey.workloads(query, first.next, AMPLE)
    assert [(w.id, w.position) for w in second.items] == [(f"w{n}", n - 1) for n in range(5, 9)]


def test_a_long_line_of_unlike_work_has_its_reasons_counted_in_turns():
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=1000)})
    unlike = [submission(f"w{n}", cpu=701 + n) for n in range(400)]
    send(pool, submission("runs", cpu=999), *unlike)
    survey = pool.follower.view.survey()
    early = survey.queues(QueueQuery(), 100).items[0]
    assert (early.pending, early.blocked) == (400, {"InsufficientQuota": 400})
    while survey.recount(100):
        pass
    exact = {"InsufficientQuota": 300, "ExceedsMaxQuota": 100}
    assert survey.queues(QueueQuery(), 100).items[0].blocked == exact
