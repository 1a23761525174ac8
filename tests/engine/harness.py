"""Drives the engine through its public face, and audits every step.

Beside the engine under test runs a twin that is rebuilt from stored bytes before each step, and
that has the exhaustive picker. The two must decide alike, which shows that recovery loses nothing
and that no group, waitlist or quick refusal changes a result. A third engine follows the changes,
and must come to the same state.
"""

import json
from functools import partial

from berth.engine import Engine
from berth.engine.admission.rules import RULES, limits
from berth.model.state import Facts
from berth.wire.codec import decoder, encode
from berth.wire.events import decode_event
from tests.engine.oracle import ExhaustivePicker
from tests.support.auditor import Auditor

GPU = "nvidia.com/gpu"
decode_facts = decoder(Facts)


def queue(cohort=None, *, within="Never", reclaim="Never", more=None, **nominal):
    """A queue with one flavor, `default`. `gpu=8` is short for the GPU resource."""
    spec = {"preemption": {"withinQueue": within, "reclaimWithinCohort": reclaim}}
    if nominal:
        spec["quotas"] = [{"flavor": "default", "nominal": amounts(**nominal)}]
    return spec | ({"cohort": cohort} if cohort else {}) | (more or {})


def amounts(**named):
    return {GPU if name == "gpu" else name: amount for name, amount in named.items()}


def submission(id, queue="a", *, cpu=None, gpu=None, count=None, pods=None, **fields):
    requests = amounts(**{k: v for k, v in {"cpu": cpu, "gpu": gpu}.items() if v is not None})
    event = {"type": "workload.submitted", "id": id, "queue": queue, **fields}
    if count or pods:
        event["podSets"] = [{"count": count or 1, "requests": requests, **(pods or {})}]
    elif "podSets" not in event:
        event.setdefault("requests", requests)
    return event


def stats(node, *, labels=None, more=None, static=True, **capacity):
    event = {"type": "node.stats", "node": node, "capacity": amounts(**capacity), "static": static}
    return event | {"labels": labels or {}} | (more or {})


def short(decision):
    """A decision in a few words, such as `evicted sweep#1 InQueuePreemption by train`."""
    kind = decision["type"].removeprefix("workload.")
    if "id" not in decision:
        return kind
    words = [kind, decision["id"] + (f"#{decision['attempt']}" if decision.get("attempt") else "")]
    if kind != "requeued":
        words += [decision[key] for key in ("reason", "outcome") if key in decision]
    if "by" in decision:
        words += ["by", decision["by"]]
    if kind == "admitted":
        nodes = [node for pods in decision["podSets"] for node in pods.get("nodes", ())]
        words += ["on", ",".join(nodes)] if nodes else []
    return " ".join(words)


def facts_of(engine):
    """All that it stores, but for when nodes were heard, which a takeover starts afresh."""
    parts = [decode_facts(encode(part)) for part in engine.snapshot()]
    for part in parts:
        part.heard, part.missing = {}, []
        part.nodes = {name: node for name, node in sorted(part.nodes.items()) if node}
        part.submissions.sort(key=lambda spec: spec.id)
        part.records.sort(key=lambda entry: entry[0])
        part.progress.sort(key=lambda progress: progress.id)
        for progress in part.progress:
            if progress.run and progress.run.reported:
                progress.run.reported = sorted(progress.run.reported)
    return list(map(encode, parts))


class Pool:
    def __init__(self, twin=True, more_rules=()):
        rules = (*more_rules, *RULES)
        self.engine, self.follower = Engine((), rules=rules), Engine((), rules=rules)
        picker = partial(ExhaustivePicker, rules=(*more_rules, *limits.RULES))
        self._make_twin = partial(Engine, rules=rules, picker=picker)
        self._has_twin = twin
        self.auditor = Auditor()
        # The events are as `berth decide` takes them.
        self.events, self.decisions = [], []
        self.now = 0
        self._saved = []

    def send(self, *events, at=None):
        """Apply events together at `at` seconds, and return the decisions in short."""
        self.now = self.now if at is None else round(at * 1000)
        lines = [json.dumps(event).encode() for event in events]
        taken = self._advance(self.engine, lines)
        self.answers = self.engine.take_answers()
        if self._has_twin:
            assert taken == self._advance(self._make_twin(map(decode_facts, self._saved)), lines)
            self._store()
        decisions = list(map(json.loads, taken))
        for event in events:
            self.auditor.event(event | {"time": self.now})
        for decision in taken:
            self.auditor.decision(decision)
        self.events += [event | {"time": self.now} for event in events]
        self.events.append({"type": "tick", "time": self.now, "decide": True})
        self.decisions += decisions
        return list(map(short, decisions))

    def _advance(self, engine, lines):
        return list(map(encode, engine.advance(list(map(decode_event, lines)), self.now)))

    def _store(self):
        self._saved.append(encode(self.engine.changes()))
        self.follower.follow(decode_facts(self._saved[-1]))
        self.follower.check()
        self.engine.check()
        assert facts_of(self.follower) == facts_of(self.engine)
        # Only snapshots say when nodes were last heard, as a real restart resets those timers.
        if len(self._saved) > 8 or any(not node.static for node in self.engine.view.nodes()):
            self._saved = list(map(encode, self.engine.snapshot()))

    def apply(self, queues, *, at=None, cohorts=None, flavors=None, classes=None, **settings):
        config = {"queues": queues, "cohorts": cohorts or {}, "flavors": flavors or {}}
        config |= {"priorityClasses": classes or {}, "settings": settings}
        answer, *rest = self.send({"type": "config.applied", "config": config}, at=at)
        assert answer == "config.accepted", self.decisions[-1]
        return rest

    def submit(self, *args, at=None, **fields):
        return self.send(submission(*args, **fields), at=at)

    def node(self, *args, at=None, **fields):
        return self.send(stats(*args, **fields), at=at)

    def tell(self, kind, id, *, at=None, **fields):
        """Send `workload.<kind>`. A report is about the latest attempt unless told otherwise."""
        if kind in ("started", "stopped", "completed"):
            fields.setdefault("attempt", self.last("admitted", id)["attempt"])
        return self.send({"type": f"workload.{kind}", "id": id, **fields}, at=at)

    def ask(self, event, *, at=None):
        """Send one event with a `requestId`, and return its answer in short."""
        self.send(event | {"requestId": "r"}, at=at)
        ((self.asker, answer),) = self.answers
        self.answer = json.loads(encode(answer))
        return " ".join(self.answer[k] for k in ("result", "reason", "warning") if k in self.answer)

    def wait(self, until):
        return self.send(at=until)

    def last(self, kind, id):
        wanted = f"workload.{kind}", id
        return next(d for d in reversed(self.decisions) if (d["type"], d.get("id")) == wanted)

    def why(self, id):
        return json.loads(encode(self.engine.view.explain(id, self.now)))

    def status(self, name):
        return json.loads(encode(self.engine.view.queue(name)))
