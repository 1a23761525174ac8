"""A new config indexes only what it changes, and decides as if everything had been indexed anew."""

import json
import random
from functools import partial

import pytest

from berth.engine.lifecycle import restore
from berth.engine.workloads import line
from berth.engine.workloads.layout import Layout
from berth.wire.codec import encode
from berth.wire.config import ConfigError, parse_config
from tests.engine.busy_pools import busy
from tests.engine.harness import Pool, queue, submission
from tests.engine.random_pools import stir
from tests.engine.test_properties import assert_nothing_admissible_waits
from tests.engine.test_random_fairness import fair, random_budget, seeds

POOLS = [
    partial(busy, placing=False),
    partial(busy, placing=True),
    partial(stir, placing=False),
    partial(stir, placing=True),
    fair,
]


def edit(rng, config, removed):
    """One of the changes that operators make from day to day."""
    queues, cohorts = config.setdefault("queues", {}), config.setdefault("cohorts", {})
    name = rng.choice(list(queues))
    member = rng.choice([queues[name], queues[name], *cohorts.values()])
    quota = rng.choice(member.get("quotas") or [{"nominal": {"cpu": 0}}])
    resource = rng.choice(list(quota["nominal"]))
    match rng.randrange(14):
        case 0 | 1 | 2 | 3:
            quota["nominal"][resource] = rng.choice([0, 1, 3, 8, 30])
        case 4:
            quota[rng.choice(["borrowingLimit", "lendingLimit"])] = {resource: rng.randint(0, 3)}
        case 5:
            member["weight"] = rng.choice([0, 1, 5])
        case 6:
            queues[name]["stopPolicy"] = rng.choice(["None", "None", "Hold", "HoldAndDrain"])
        case 7:
            queues[name]["preemption"] = {"reclaimWithinCohort": rng.choice(["Never", "Any"])}
        case 8:
            queues[name]["cohort"] = rng.choice([*cohorts, "implicit", None])
        case 9 if len(queues) > 1:
            removed[name] = queues.pop(name)
        case 10 if removed:
            queues.update([removed.popitem()])
        case 11 if cohorts:
            cohorts[rng.choice(list(cohorts))]["parent"] = rng.choice([*cohorts, None])
        case 12:
            member["budget"] = rng.choice([None, random_budget(rng)])
            for spec in queues.values():
                spec.setdefault("defaultRuntimeSeconds", 60)
        case _:
            queues[name] = queues.pop(name)


def edited(seed, twin):
    rng, removed = random.Random(seed), {}
    for pool in POOLS[seed % len(POOLS)](seed, steps=18, twin=twin):
        config = json.loads(encode(pool.engine.config))
        for _ in range(rng.choice([1, 1, 3])):
            edit(rng, config, removed)
        try:
            parse_config(config)
        except ConfigError:
            continue
        pool.send({"type": "config.applied", "config": config})
    return pool


@pytest.mark.parametrize("seed", seeds(10, 40))
def test_an_edit_decides_as_if_all_had_been_indexed_anew(seed, monkeypatch):
    monkeypatch.setattr(line, "SHORT_LINE", [16, 1][seed % 2])
    pool = edited(seed, twin=True)
    assert pool.engine.revision > 3
    assert_nothing_admissible_waits(pool)
    monkeypatch.setattr(Layout, "kept_from", lambda *_: None)
    afresh = edited(seed, twin=False)
    assert pool.decisions == afresh.decisions
    for name in afresh.engine.view.queue_names():
        ours, theirs = pool.status(name), afresh.status(name)
        assert [ours.get(k) for k in ("share", "pending", "admitted")] == [
            theirs.get(k) for k in ("share", "pending", "admitted")
        ]


@pytest.mark.parametrize(
    ("change", "indexed", "admitted"),
    [
        ({"a": queue("c", cpu=3)}, set(), ["a3"]),
        ({"new": queue("c", cpu=1)}, set(), ["a3"]),
        ({"a": queue("c", cpu=2, more={"stopPolicy": "Hold"})}, {"a"}, []),
    ],
    ids=["a quota", "a new queue", "a policy"],
)
def test_only_the_work_of_a_queue_whose_policy_changed_is_indexed_again(
    change, indexed, admitted, monkeypatch
):
    pool, queues = Pool(twin=False), {"a": queue("c", cpu=2), "b": queue("c", cpu=2)}
    pool.apply(queues)
    pool.send(*(submission(f"{q}{n}", q, cpu=1) for q in "ab" for n in range(1, 9)))
    booked, bind = set(), restore.bind
    monkeypatch.setattr(restore, "bind", lambda s, q, w: (booked.add(q.name), bind(s, q, w)))
    assert pool.apply(queues | change) == [f"admitted {each}#1" for each in admitted]
    assert booked == indexed


def test_labels_in_another_order_are_written_as_after_a_restart(pool):
    """The harness compares the bytes."""
    for name, labels in ("one", {"a": "1", "b": "2"}), ("two", {"b": "2", "a": "1"}):
        pool.apply({"a": queue(cpu=2)}, flavors={"default": {"nodeLabels": labels}})
        pool.submit(name, cpu=1)
        assert list(pool.last("admitted", name)["podSets"][0]["nodeSelector"]) == list(labels)
