"""Random graphs, arrival orders, failures, cancels and restarts, judged by the decisions."""

import os
import random
from itertools import starmap

import pytest

from berth.engine import Engine
from berth.wire.codec import encode
from tests.engine.harness import Pool, decode_facts, queue, stats, submission
from tests.engine.test_bounds import lead_and_replay

SEEDS = range(int(os.environ.get("BERTH_TEST_SEEDS", "30")))
WHENS = ["Succeeded", "Succeeded", "Finished", "Finished", "NotSucceeded", "Started"]


def draw_graph(rng):
    specs, arrays = {}, rng.choice([0.4, 0.9])
    for n in range(rng.randrange(4, 14)):
        spec = submission(f"w{n}", rng.choice("ab"), cpu=rng.choice([1, 2]), after=[])
        spec |= {"priority": rng.randrange(3), "maxRetries": rng.randrange(2)}
        spec |= rng.choice([{}, {"maxRuntimeSeconds": rng.choice([3, 20])}, {"maxRequeues": 0}])
        spec |= rng.choice([{}, {}, {}, {"gates": ["g"]}, {"notBeforeTime": rng.randrange(20_000)}])
        if rng.random() < arrays:
            limits = rng.choice([{}, {"maxRunning": rng.randint(1, 2)}, {"maxFailures": 1}])
            spec["array"] = {"indexes": rng.choice(["0-3", "3,2,1,0"]), **limits}
        for parent in rng.sample(list(specs), min(len(specs), rng.randrange(3))):
            entry = {"id": parent, "when": rng.choice(WHENS)}
            if "array" in specs[parent]:
                pairs = [{"sameIndex": True}] * 5 * ("array" in spec)
                entry |= rng.choice([{}, {"id": f"{parent}-2"}, *pairs])
            spec["after"].append(entry)
        if rng.random() < 0.1:  # It may be unknown, or close a cycle.
            spec["after"].append({"id": f"w{rng.randrange(16)}", "when": "Finished"})
        specs[spec["id"]] = spec
    return specs


class Judge:
    def __init__(self, specs):
        self.specs, self.outcomes, self.started, self.holding = specs, {}, set(), {}
        self.open, self.gates, self.seen = set(), {}, 0

    def tasks(self, id):
        return [f"{id}-{n}" for n in range(4)] if "array" in self.specs.get(id, ()) else [id]

    def holds(self, id, when):
        outcomes = [self.outcomes.get(task) for task in self.tasks(id)]
        if when == "Started":
            return set(self.tasks(id)) <= self.started
        succeeded = set(outcomes) == {"Succeeded"}
        return None not in outcomes and (when == "Finished" or succeeded == (when == "Succeeded"))

    def is_lost(self, id, when):
        ended = {task: self.outcomes[task] for task in self.tasks(id) if task in self.outcomes}
        if when == "Started":
            return bool(ended.keys() - self.started)
        if when == "Succeeded":
            return bool(set(ended.values()) - {"Succeeded"})
        return when == "NotSucceeded" and self.holds(id, "Succeeded")

    def conditions(self, decision):
        for entry in self.specs[decision.get("array", decision["id"])]["after"]:
            id = f"{entry['id']}-{decision['index']}" if "sameIndex" in entry else entry["id"]
            yield id, entry["when"]

    def read(self, decisions):
        for decision in decisions[self.seen :]:
            kind, id = decision["type"].removeprefix("workload."), decision.get("id")
            if kind in ("queued", "array.queued"):
                self.open.add(id)
            elif kind == "admitted":
                self.admit(decision)
            elif kind in ("requeued", "finished", "array.finished"):
                self.holding.pop(id, None)
                if kind != "requeued":
                    self.open.remove(id)
                    self.outcomes[id] = decision["outcome"]
                if kind == "finished" and decision.get("reason") == "DependencyFailed":
                    assert any(starmap(self.is_lost, self.conditions(decision))), decision
        self.seen = len(decisions)

    def admit(self, decision):
        id, array = decision["id"], decision.get("array")
        spec = self.specs[array or id]
        assert all(starmap(self.holds, self.conditions(decision))), decision
        assert decision["time"] >= spec.get("notBeforeTime", 0)
        assert not self.gates.get(array or id), decision
        self.holding[id] = decision
        running = sum(each.get("array") == array for each in self.holding.values())
        assert not array or running <= spec["array"].get("maxRunning", 4)


def play(seed, twin=True):
    rng, pool = random.Random(seed), Pool(twin)
    specs, policy = draw_graph(rng), {"within": "LowerPriority", "reclaim": "Any"}
    settings = {"evictionGraceSeconds": rng.choice([0, 2]), "dependencyWaitSeconds": 8}
    settings |= {
        "reserveAfterSeconds": rng.choice([0, 300]),
        "placement": ["None", "Pack"][seed % 2],
    }
    settings |= rng.choice([{}, {}, {"rateLimit": {"perSecond": 1, "burst": 2}}])
    queues = {"a": queue("c", cpu=3, **policy), "b": queue("c", cpu=2, **policy)}
    pool.apply(queues, **settings)
    pool.send(stats("n0", cpu=3), stats("n1", cpu=3))
    judge, unsent = Judge(specs), rng.sample(list(specs.values()), len(specs))

    def send(event, **at):
        pool.send(event, **at)
        judge.read(pool.decisions)

    for second in range(1, 400):
        pool.wait(second)
        judge.read(pool.decisions)
        for spec in [unsent.pop() for _ in range(min(len(unsent), rng.randrange(4)))]:
            judge.gates[spec["id"]] = "gates" in spec
            send(spec)
        for id, admission in [each for each in judge.holding.items() if rng.random() < 0.5]:
            if judge.holding.get(id) is admission:
                report = {"id": id, "attempt": admission["attempt"]}
                judge.started.add(id)
                send(report | {"type": "workload.started"})
                ends = [{"type": "workload.completed"}] * 3 + [{"type": "workload.stopped"}]
                send(report | rng.choice([*ends, ends[0] | {"outcome": "Failed"}]))
        if not judge.open and not unsent:
            return pool
        if judge.open and second < 40:
            disturb(rng, pool, judge, send, lambda: pool.apply(queues, **settings))
        for id in [id for id, is_held in judge.gates.items() if is_held and rng.random() < 0.3]:
            judge.gates[id] = False
            send({"type": "workload.released", "id": id, "gate": "g"})
    raise AssertionError([pool.why(id)["summary"] for id in judge.open])


def disturb(rng, pool, judge, send, configure):
    id, roll = rng.choice(sorted(judge.open)), rng.random()
    assert pool.why(id)["summary"].startswith(id)
    listed = [each for each in pool.engine.view.workloads() if each.state == "waiting"]
    assert len(listed) == sum(pool.status(name)["pending"] for name in "ab")
    if roll < 0.08:
        send({"type": "workload.cancelled", "id": id})
    elif roll < 0.2 and id in judge.specs:
        send({"type": "workload.held", "id": id, "gate": "g"})
        judge.gates[id] = True
    elif roll < 0.35:
        send({"type": "workload.reprioritized", "id": id, "priority": rng.randrange(4)})
    elif roll < 0.5:
        start = pool.now + rng.randrange(30_000)
        window = {"startTime": start, "endTime": start + 5000}
        send({"type": "node.cordoned", "node": rng.choice(["n0", "n1"]), **window})
    elif roll < 0.55:
        configure()
    elif roll < 0.7:
        pool.engine = Engine([decode_facts(encode(part)) for part in pool.engine.snapshot()])


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_starts_before_its_conditions_hold_and_everything_ends(seed):
    pool = play(seed)
    assert list(pool.engine.view.workloads()) == []


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_same_when_follow_ups_come_in_the_smallest_pieces(seed, monkeypatch):
    monkeypatch.setattr("berth.engine.engine._ITEMS_WITH_EVENTS", 0)
    monkeypatch.setattr("berth.engine.scheduling.round._ITEMS_A_TURN", 1)
    monkeypatch.setattr("berth.engine.scheduling.round._PICKS_A_TURN", 1)
    monkeypatch.setattr("berth.engine.handlers.workflows._LOOKUPS_AN_EDGE", 300_000)
    monkeypatch.setattr("berth.engine.lifecycle.follow_ups._EDGES_A_PIECE", 1)
    whole = play(seed + seed // 2 % 2, twin=False)
    monkeypatch.setattr("berth.engine.engine.STEP_UNITS", 1)
    assert play(seed + seed // 2 % 2, twin=False).decisions == whole.decisions
    # Here events come, and engines are loaded, while follow-ups are left.
    monkeypatch.setattr("berth.engine.engine.STEP_UNITS", 30)
    monkeypatch.setattr("berth.engine.scheduling.throttle._BUCKET_UNITS", 10)
    lead_and_replay(whole, random.Random(seed))
