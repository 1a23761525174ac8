"""An independent check of a decision stream. It shares no code with Berth.

    audit(decisions)                  seq, time, lifecycles and quotas
    audit(decisions, events)          also nodes, devices and each workload's constraints
    audit(decisions, drained=True)    also that every submission ended, and nothing is held

Messages are dicts or lines of JSON. A breach raises `Violation`. To check as a test goes along,
feed an `Auditor` each step's events and then its decisions.
"""

import json
import math
import re
from collections import Counter, defaultdict
from fractions import Fraction
from functools import lru_cache

REMEMBERED_IDS = 200_000
DEVICE_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
SUFFIXES = {
    **{name: Fraction(1000) ** power for power, name in enumerate("num kMGTPE", -3)},
    **{f"{name}i": 1024**power for power, name in enumerate("KMGTPE", 1)},
}


class Violation(AssertionError):
    pass


@lru_cache(maxsize=65536)
def exactly(quantity):
    """A Kubernetes quantity in thousandths."""
    number, suffix = re.fullmatch(r"(.*?)([KMGTPE]i|[numkMGTPE])?", str(quantity)).groups()
    return Fraction(number) * SUFFIXES.get(suffix, 1) * 1000


def milli(quantity):
    return math.ceil(exactly(quantity))


def parsed(message):
    # Fractions stay text, so that no digit is lost to a float.
    return message if isinstance(message, dict) else json.loads(message, parse_float=str)


def by_slot(quotas, key):
    return {(q["flavor"], r): milli(a) for q in quotas for r, a in q.get(key, {}).items()}


class Member:
    """A queue or a cohort in a quota tree. Amounts are by slot: (flavor, resource)."""

    def __init__(self, spec):
        self.spec = spec
        quotas = spec.get("quotas", ())
        self.nominal = by_slot(quotas, "nominal")
        self.borrowing_limit = by_slot(quotas, "borrowingLimit")
        self.lending_limit = by_slot(quotas, "lendingLimit")
        self.counts_pods = any(resource == "pods" for _, resource in self.nominal)
        self.parent = None
        self.children = []
        self.used = defaultdict(int)
        self.totals = {}

    def total(self, slot):
        if slot not in self.totals:
            lent = sum(child.total(slot) - child.kept(slot) for child in self.children)
            self.totals[slot] = self.nominal.get(slot, 0) + lent
        return self.totals[slot]

    def kept(self, slot):
        limit = self.lending_limit.get(slot)
        return 0 if limit is None else max(0, self.total(slot) - limit)

    def free(self, slot):
        unused = self.total(slot) - self.used[slot]
        if self.parent is None:
            return unused
        free = max(0, self.kept(slot) - self.used[slot]) + self.parent.free(slot)
        limit = self.borrowing_limit.get(slot)
        return free if limit is None else min(free, unused + limit)

    def charge(self, slot, amount):
        before = self.used[slot]
        self.used[slot] = before + amount
        if self.parent is not None:
            kept = self.kept(slot)
            self.parent.charge(slot, max(0, before + amount - kept) - max(0, before - kept))


def build_queues(config):
    cohorts = defaultdict(lambda: Member({}))
    cohorts.update((name, Member(spec)) for name, spec in config.get("cohorts", {}).items())
    queues = {name: Member(spec) for name, spec in config.get("queues", {}).items()}
    for member in [*cohorts.values(), *queues.values()]:
        if parent := member.spec.get("parent") or member.spec.get("cohort"):
            member.parent = cohorts[parent]
            member.parent.children.append(member)
    return queues


def untolerated(taints, tolerations):
    def matches(toleration, taint):
        return (
            toleration.get("key") in (None, "", taint["key"])
            and toleration.get("effect") in (None, "", taint["effect"])
            and (
                toleration.get("operator") == "Exists"
                or toleration.get("value", "") == taint.get("value", "")
            )
        )

    return [
        taint["key"]
        for taint in taints
        if taint["effect"] != "PreferNoSchedule" and not any(matches(t, taint) for t in tolerations)
    ]


def holds(expression, labels):
    label, operator = labels.get(expression["key"]), expression["operator"]
    values = expression.get("values", ())
    if operator in ("In", "NotIn"):
        return (label in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (label is not None) == (operator == "Exists")
    if label is None or not re.fullmatch(r"[+-]?\d+", label):
        return False
    return int(label) > int(values[0]) if operator == "Gt" else int(label) < int(values[0])


def label_problem(asked, labels, *, of_flavor=False):
    """What `labels` break of a pod set's wishes. A flavor satisfies any key that it lacks."""

    def excused(key):
        return of_flavor and key not in labels

    for key, value in asked.get("nodeSelector", {}).items():
        if not excused(key) and labels.get(key) != value:
            return f"fails the selector {key}={value}"
    terms = asked.get("nodeAffinity")
    if terms and not any(all(excused(e["key"]) or holds(e, labels) for e in t) for t in terms):
        return "fails the node affinity"
    return None


class Workload:
    __slots__ = ("attempt", "deadline", "demand", "load", "queue", "state", "submission")

    def __init__(self, queue, submission):
        self.queue, self.submission = queue, submission
        self.state, self.attempt, self.deadline = "waiting", 0, None
        # While it holds resources: by slot, and by (node, resource) or (node, resource, index).
        self.demand = self.load = None


class Auditor:
    def __init__(self, *, nodes=True):
        """With `nodes` false it is not told the events, so it cannot know what nodes there are."""
        self.checks_nodes = nodes
        self.seq = self.time = self.event_time = self.clock_offset = 0
        self.counts = Counter()  # Decisions by type, outcomes and eviction reasons.
        self.config, self.settings, self.queues = {}, {}, {}
        self.open = {}
        self.ended = {}  # By id: (until when it must be remembered, how many had finished).
        self.answered = set()
        self.submissions = {}
        # A node's states as (time, stats, cordoned). Decisions carry no order against events of
        # their own millisecond, so each state that was in force during it is given the benefit.
        self.node_states = defaultdict(lambda: [(-1, None, False)])
        self.node_load = defaultdict(int)
        self.arrays = {}

    def fail(self, problem):
        raise Violation(f"at seq {self.seq}: {problem}")

    def event(self, event):
        event = parsed(event)
        if event.get("time") is not None:
            self.event_time = event["time"]
        kind = event["type"]
        if kind in ("workload.submitted", "workload.adopted"):
            self.submissions.setdefault(event["id"], []).append((self.event_time, event))
        elif kind.startswith("node."):
            states = self.node_states[event["node"]]
            _, stats, cordoned = states[-1]
            if kind == "node.cordoned":
                is_planned = "startTime" in event or "endTime" in event
                cordoned = event.get("cordoned", True) and (cordoned or not is_planned)
            else:
                stats, cordoned = (event, cordoned) if kind == "node.stats" else (None, False)
            if states[-1][0] < self.event_time:
                del states[:-1]
            states.append((self.event_time, stats, cordoned))

    def decision(self, decision):
        decision = parsed(decision)
        if decision["seq"] != self.seq + 1:
            self.fail(f"the next seq is {decision['seq']}")
        self.seq += 1
        # Times are compared without the steps of the scheduler's clock.
        self.clock_offset = decision.get("clockOffset", 0)
        if (time := decision["time"] - self.clock_offset) < self.time:
            self.fail(f"time goes back from {self.time} to {time}")
        self.time = time
        self.counts[decision["type"]] += 1
        getattr(self, "on_" + decision["type"].replace(".", "_"))(decision)

    def check_drained(self):
        if self.open:
            name, workload = next(iter(self.open.items()))
            self.fail(f"{len(self.open)} never ended, such as {name}, which is {workload.state}")
        for name in self.submissions.keys() - self.ended.keys() - self.answered:
            self.fail(f"{name} was submitted and never answered")

    def on_config_accepted(self, decision):
        self.config, before = decision["config"], self.retention
        self.settings = self.config.get("settings", {})
        if (cut := before - self.retention) > 0:
            self.ended = {name: (until - cut, nth) for name, (until, nth) in self.ended.items()}
        self.queues = build_queues(self.config)
        for workload in self.open.values():
            if workload.demand:
                self.charge_quota(workload, 1)

    def on_config_rejected(self, decision):
        """It changes nothing."""

    def on_array_queued(self, decision):
        self.arrays[decision["id"]] = self.take_submission(decision["id"], self.time)
        self.answered.add(decision["id"])

    def on_array_finished(self, decision):
        del self.arrays[decision["id"]]

    def on_workload_rejected(self, decision):
        if decision["id"] in self.open and decision["reason"] != "NotAllowed":
            self.fail(f"{decision['id']} is rejected while it is open")
        self.answered.add(decision["id"])
        self.take_submission(decision["id"], self.time)

    def on_workload_queued(self, decision):
        name = decision["id"]
        if name in self.open:
            self.fail(f"{name} is queued twice")
        if name in self.ended:
            until, ordinal = self.ended[name]
            if self.time < until and self.counts["workload.finished"] - ordinal < REMEMBERED_IDS:
                self.fail(f"{name} is queued again while its id is remembered")
        if "array" in decision:
            submission = self.arrays[decision["array"]]
        else:
            submission = self.take_submission(name, decision["submittedTime"])
        self.open[name] = Workload(decision["queue"], submission)

    def take_submission(self, name, time):
        candidates = self.submissions.pop(name, None)
        if not candidates:
            return None
        index = next((i for i, (sent, _) in enumerate(candidates) if sent == time), 0)
        if candidates[index + 1 :]:
            self.submissions[name] = candidates[index + 1 :]
        return candidates[index][1]

    def move(self, decision, allowed, state, attempt_step=0):
        name, workload = decision["id"], self.open.get(decision["id"])
        if workload is None or workload.state not in allowed:
            self.fail(f"{name} is {state} while {workload.state if workload else 'not open'}")
        if decision["queue"] != workload.queue:
            self.fail(f"{name} moved from queue {workload.queue} to {decision['queue']}")
        workload.attempt += attempt_step
        if decision["attempt"] != workload.attempt:
            self.fail(f"{name} has attempt {decision['attempt']}, not {workload.attempt}")
        workload.state = "waiting" if state == "requeued" else state
        return workload

    def on_workload_evicted(self, decision):
        workload = self.move(decision, ("admitted",), "evicted")
        workload.deadline = decision["deadline"] - self.clock_offset
        if workload.deadline < self.time:
            self.fail(f"the deadline of {decision['id']} is in the past")
        self.counts[f"evicted {decision['reason']}"] += 1

    def on_workload_requeued(self, decision):
        self.release(self.move(decision, ("admitted", "evicted"), "requeued"), decision)

    def on_workload_finished(self, decision):
        name, outcome = decision["id"], decision["outcome"]
        workload = self.move(decision, ("waiting", "admitted", "evicted"), "finished")
        if workload.demand is not None:
            self.release(workload, decision)
        elif outcome != "Cancelled":
            self.fail(f"{name} is {outcome} while waiting")
        del self.open[name]
        self.ended[name] = (self.time + self.retention, self.counts["workload.finished"])
        self.counts[outcome] += 1

    def release(self, workload, decision):
        if decision.get("forced") and self.time < (workload.deadline or 0):
            self.fail(f"{decision['id']} is forced out before its deadline")
        self.charge_quota(workload, -1)
        for place, amount in workload.load.items():
            self.node_load[place] -= amount
        workload.demand = workload.load = workload.deadline = None

    def charge_quota(self, workload, sign):
        if queue := self.queues.get(workload.queue):
            for slot, amount in workload.demand.items():
                queue.charge(slot, sign * amount)

    def on_workload_admitted(self, decision):
        workload = self.move(decision, ("waiting",), "admitted", attempt_step=1)
        queue, adopted = self.queues.get(workload.queue), decision.get("adopted")
        workload.demand = self.demand_of(decision, queue)
        if not adopted:
            self.check_quota(decision["id"], queue, workload.demand)
        self.charge_quota(workload, 1)
        workload.load = self.load_of(decision)
        for place, amount in workload.load.items():
            self.node_load[place] += amount
        if not adopted:
            self.check_pod_sets(decision, workload)

    def is_ignored(self, resource):
        return resource.startswith(tuple(self.settings.get("ignoredResources", ())))

    @property
    def retention(self):
        return round(float(self.settings.get("idRetentionSeconds", 86400)) * 1000)

    @property
    def places(self):
        return self.settings.get("placement", "None") != "None"

    def demand_of(self, decision, queue):
        demand = defaultdict(int)
        for pods in decision["podSets"]:
            requests = pods["requests"]
            if queue and queue.counts_pods:
                requests = {**requests, "pods": 1}
            for resource, amount in requests.items():
                if milli(amount) and not self.is_ignored(resource):
                    slot = pods["flavors"].get(resource), resource
                    demand[slot] += pods["count"] * milli(amount)
        return demand

    def check_quota(self, name, queue, demand):
        if queue is None or queue.spec.get("stopPolicy", "None") != "None":
            self.fail(f"{name} is admitted to a queue that is stopped or gone")
        if self.settings.get("paused"):
            self.fail(f"{name} is admitted while the pool is paused")
        if self.places and not queue.nominal and queue.parent is None:
            return  # Such queues are bounded by the nodes alone.
        for slot, amount in demand.items():
            if slot not in queue.nominal:
                self.fail(f"{name} takes {slot}, for which its queue has no quota")
            if amount > (free := queue.free(slot)):
                self.fail(f"{name} exceeds the quota of {slot}: {amount}m taken, {free}m free")

    def load_of(self, decision):
        load = defaultdict(int)
        for pods in decision["podSets"]:
            nodes = pods.get("nodes") or {}
            for node, count in nodes.items():
                for resource, amount in pods["requests"].items():
                    load[node, resource] += count * milli(amount)
            for resource, lists in (pods.get("devices") or {}).items():
                ranks = (node for node, count in nodes.items() for _ in range(count))
                amount = milli(pods["requests"].get(resource, 0))
                for node, indexes in zip(ranks, lists, strict=False):
                    for taken, index in enumerate(indexes):
                        load[node, resource, index] += min(1000, amount - 1000 * taken)
        return load

    def check_pod_sets(self, decision, workload):
        name, submission = decision["id"], workload.submission
        given = decision["podSets"]
        asked = given
        if submission:
            asked = submission.get("podSets") or [{"requests": submission["requests"]}]
            if len(asked) != len(given):
                self.fail(f"{name} is admitted with {len(given)} of {len(asked)} pod sets")
        for pods, wishes in zip(given, asked, strict=True):
            self.check_size(name, pods, wishes)
            listed = self.config.get("flavors", {})
            flavors = [listed[f] for f in set(pods["flavors"].values()) if f in listed]
            for flavor in flavors:
                self.check_flavor(name, wishes, flavor)
            if self.places:
                self.check_placed(name, pods)
                if wishes.get("onePerNode") and len(pods["nodes"]) < pods["count"]:
                    self.fail(f"two pods of {name} share a node")
                for node in pods["nodes"] if self.checks_nodes else ():
                    self.check_node(name, node, pods, wishes, flavors)
        if self.places:
            self.check_devices(name, workload.load)
            if submission and submission.get("uniformityLabel"):
                self.check_uniform(name, given, submission["uniformityLabel"])

    def check_size(self, name, pods, wishes):
        most = wishes.get("count", 1)
        if not (wishes.get("minCount") or most) <= pods["count"] <= most:
            self.fail(f"{name} is admitted with {pods['count']} pods of {most}")
        for resource, amount in wishes.get("requests", {}).items():
            # A share of a device may be rounded down.
            less = milli(amount) - milli(pods["requests"].get(resource, 0))
            if less not in (0, resource != "cpu" and milli(amount) != exactly(amount)):
                self.fail(f"{name} is admitted with other requests than it made, in {resource}")

    def check_flavor(self, name, wishes, flavor):
        tolerations = [*wishes.get("tolerations", ()), *flavor.get("tolerations", ())]
        if keys := untolerated(flavor.get("nodeTaints", ()), tolerations):
            self.fail(f"{name} does not tolerate its flavor's taint {keys[0]}")
        if problem := label_problem(wishes, flavor.get("nodeLabels", {}), of_flavor=True):
            self.fail(f"the flavor of {name} {problem}")

    def check_placed(self, name, pods):
        if sum((pods.get("nodes") or {}).values()) != pods["count"]:
            self.fail(f"not every pod of {name} has a node")
        for resource in self.settings.get("deviceResources", DEVICE_RESOURCES):
            each = -(-milli(pods["requests"].get(resource, 0)) // 1000)
            lists = (pods.get("devices") or {}).get(resource, ())
            if each and [len(set(indexes)) for indexes in lists] != [each] * pods["count"]:
                self.fail(f"not every pod of {name} has {each} devices of {resource}")

    def check_devices(self, name, load):
        for place in load:
            if len(place) == 3 and self.node_load[place] > 1000:
                self.fail(f"{name} overfills the device {place}")

    def states_now(self, node):
        states = self.node_states[node]
        return states[-1:] if states[-1][0] < self.time else states

    def check_node(self, name, node, pods, wishes, flavors):
        for _, stats, cordoned in self.states_now(node):
            if stats is None or cordoned:
                problem = "is cordoned" if stats else "is not in the pool"
            else:
                problem = self.mismatch(stats, wishes, flavors) or self.overfill(stats, pods)
            if problem is None:
                return
        self.fail(f"{name} is placed on {node}, which {problem}")

    def mismatch(self, stats, wishes, flavors):
        labels = stats.get("labels", {})
        tolerations = [t for source in (wishes, *flavors) for t in source.get("tolerations", ())]
        if keys := untolerated(stats.get("taints", ()), tolerations):
            return f"has the taint {keys[0]}"
        if not all(f.get("nodeLabels", {}).items() <= labels.items() for f in flavors):
            return "lacks a label of the flavor"
        return label_problem(wishes, labels)

    def overfill(self, stats, pods):
        node, capacity = stats["node"], stats["capacity"]
        for resource, amount in pods["requests"].items():
            if not milli(amount) or (resource not in capacity and self.is_ignored(resource)):
                continue
            if self.node_load[node, resource] > milli(capacity.get(resource, 0)):
                return f"is overfilled in {resource}"
        for resource, lists in (pods.get("devices") or {}).items():
            ranks = (host for host, count in pods["nodes"].items() for _ in range(count))
            for host, indexes in zip(ranks, lists, strict=False):
                room = milli(capacity.get(resource, 0))
                if host == node and not all(0 <= index * 1000 < room for index in indexes):
                    return f"has no such device of {resource}"
        return None

    def check_uniform(self, name, pod_sets, label):
        values = [
            {stats.get("labels", {}).get(label) for _, stats, _ in self.states_now(node) if stats}
            for pods in pod_sets
            for node in pods["nodes"]
        ]
        if not set.intersection(*values) - {None}:
            self.fail(f"the nodes of {name} share no value of the uniformity label {label}")


def audit(decisions, events=None, *, drained=False):
    """Check a whole run. `events` are in order, and one without a `time` has the one before's."""
    auditor = Auditor(nodes=events is not None)
    inputs = map(parsed, events or ())
    upcoming = next(inputs, None)
    for decision in map(parsed, decisions):
        while upcoming is not None and (upcoming.get("time") or 0) <= decision["time"]:
            auditor.event(upcoming)
            upcoming = next(inputs, None)
        auditor.decision(decision)
    if drained:
        while upcoming is not None:
            auditor.event(upcoming)
            upcoming = next(inputs, None)
        auditor.check_drained()
    return auditor
