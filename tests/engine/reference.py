"""The quota rules, worked out the slow way: no caches, no shortcuts and no code from Berth.

It covers configs, adoption, submission and cancels, with a grace of 0 and neither holds nor
placement. A slot is (flavor, resource), and `held` is a list of running workloads.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count, groupby
from math import inf

NO_FIT, BLOCKED, PREEMPT, RECLAIM, FIT = range(5)
STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


def amount(quantity):
    text = str(quantity)
    for suffix, scale in (("Gi", 2**30), ("m", Fraction(1, 1000))):
        if text.endswith(suffix):
            return Fraction(text.removesuffix(suffix)) * scale
    return int(text) if text.isdigit() else Fraction(text)


@dataclass(eq=False)
class Work:
    id: str
    queue: "Node"
    priority: int = 0
    arrival: int = 0
    pod_sets: list = field(default_factory=list)
    requeues_left: float = inf
    admission: int = 0
    demand: dict = field(default_factory=dict)


class Node:
    """A queue or a cohort."""

    def __init__(self, spec, is_queue):
        self.spec, self.is_queue, self.parent, self.children = spec, is_queue, None, []
        self.policy = spec.get("preemption", {})
        self.weight = amount(spec.get("weight", 1))
        self.stopped = spec.get("stopPolicy", "None") != "None"
        self.limits = {
            (kind, (quota["flavor"], resource)): amount(value)
            for quota in spec.get("quotas", ())
            for kind in ("nominal", "lendingLimit", "borrowingLimit")
            for resource, value in quota.get(kind, {}).items()
        }
        self.groups = defaultdict(list)
        for quota in spec.get("quotas", ()):
            self.groups[frozenset(quota["nominal"])].append(quota["flavor"])

    def path(self):
        return [self, *(self.parent.path() if self.parent else ())]

    def height(self):
        return max((child.height() + 1 for child in self.children), default=0)

    def slots(self):
        return {slot for _, slot in self.limits}.union(*(child.slots() for child in self.children))

    def nominal(self, slot):
        return self.limits.get(("nominal", slot), 0)

    def total(self, slot):
        return self.nominal(slot) + sum(c.total(slot) - c.kept(slot) for c in self.children)

    def kept(self, slot):
        limit = self.limits.get(("lendingLimit", slot))
        return 0 if limit is None else max(0, self.total(slot) - limit)

    def most(self, slot):
        return self.total(slot) + self.limits.get(("borrowingLimit", slot), inf)

    def ceiling(self, slot):
        if not self.parent:
            return self.total(slot)
        return min(self.kept(slot) + self.parent.ceiling(slot), self.most(slot))

    def used(self, slot, held):
        if self.is_queue:
            return sum(work.demand.get(slot, 0) for work in held if work.queue is self)
        return sum(max(0, c.used(slot, held) - c.kept(slot)) for c in self.children)

    def spare(self, slot, held):
        return max(0, self.kept(slot) - self.used(slot, held))

    def free(self, slot, held):
        used = self.used(slot, held)
        if not self.parent:
            return self.total(slot) - used
        return min(self.spare(slot, held) + self.parent.free(slot, held), self.most(slot) - used)

    def fits(self, demand, held):
        return all(wanted <= max(0, self.free(slot, held)) for slot, wanted in demand.items())

    def over(self, slots, held):
        return any(self.used(slot, held) > self.total(slot) for slot in slots)

    def source(self, slot, wanted, held):
        """The node whose quota covers the amount, or else the root."""
        if not self.parent or self.used(slot, held) + wanted <= self.total(slot):
            return self
        return self.parent.source(slot, wanted - self.spare(slot, held), held)

    def share(self, held):
        if not self.parent:
            return 0, 0
        borrowed, lendable = Counter(), Counter()
        for slot in self.path()[-1].slots():
            borrowed[slot[1]] += max(0, self.used(slot, held) - self.total(slot))
            lendable[slot[1]] += self.parent.ceiling(slot)
        ratio = max((Fraction(borrowed[r]) / lendable[r] for r in +lendable), default=0)
        return (0, ratio / self.weight) if self.weight else (int(ratio > 0), ratio)


def tolerates(toleration, taint):
    return all(toleration.get(key, taint[key]) == taint[key] for key in ("key", "effect")) and (
        toleration.get("operator") == "Exists"
        or toleration.get("value", "") == taint.get("value", "")
    )


def is_true(expression, labels):
    if expression["key"] not in labels:
        return True
    label, values = labels[expression["key"]], expression.get("values", [])
    return {
        "In": lambda: label in values,
        "NotIn": lambda: label not in values,
        "Gt": lambda: int(label) > int(values[0]),
        "Lt": lambda: int(label) < int(values[0]),
        "Exists": lambda: True,
        "DoesNotExist": lambda: False,
    }[expression["operator"]]()


def is_eligible(flavor, pods):
    labels = flavor.get("nodeLabels", {})
    tolerations = pods.get("tolerations", []) + flavor.get("tolerations", [])
    taints = [t for t in flavor.get("nodeTaints", ()) if t["effect"] != "PreferNoSchedule"]
    return (
        all(any(tolerates(toleration, taint) for toleration in tolerations) for taint in taints)
        and all(labels.get(k, value) == value for k, value in pods.get("nodeSelector", {}).items())
        and any(all(is_true(e, labels) for e in term) for term in pods.get("nodeAffinity") or [[]])
    )


def fork_and_branch(mine, theirs):
    branch = [node for node in theirs.path() if node not in mine.path()]
    return branch[-1].parent, branch


class Search:
    """One search for victims. `run` gives each victim's reason, or nothing if it fails."""

    def __init__(self, pool, work, demand, short):
        self.pool, self.work, self.demand, self.short = pool, work, demand, short
        self.queue, self.removed = work.queue, {}
        self.charge = Work(work.id, work.queue, demand=demand)
        self.candidates = sorted(filter(self.is_allowed, pool.running), key=self.victim_order)

    def victim_order(self, other):
        return other.queue is self.queue, other.priority, -other.admission

    def is_allowed(self, other):
        if other.queue.path()[-1] is not self.queue.path()[-1] or other.queue.stopped:
            return False
        rule = "withinQueue" if other.queue is self.queue else "reclaimWithinCohort"
        lower, equal = other.priority < self.work.priority, other.priority == self.work.priority
        allowed = {
            "Never": False,
            "Any": True,
            "LowerPriority": lower,
            "LowerOrNewerEqualPriority": lower or (equal and other.arrival > self.work.arrival),
        }[self.queue.policy.get(rule, "Never")]
        return allowed and any(other.demand.get(slot) for slot in self.short)

    def held(self, *more, without=None):
        return [w for w in self.pool.running if w not in self.removed and w is not without] + [
            *more
        ]

    def is_met(self, nominal=False):
        held = self.held()
        return self.queue.fits(self.demand, held) and not (
            nominal
            and any(
                self.queue.used(s, held) + a > self.queue.nominal(s) for s, a in self.demand.items()
            )
        )

    def put_back(self, nominal=False):
        for victim in list(self.removed)[-2::-1]:
            reason = self.removed.pop(victim)
            if not self.is_met(nominal):
                self.removed[victim] = reason
        return self.removed

    def run(self):
        if not self.candidates or self.work in self.pool.spent:
            return {}
        return self.by_shares() if self.pool.fair else self.by_tiers()

    def branch_is_over(self, other):
        if other.queue is self.queue:
            return True
        _, branch = fork_and_branch(self.queue, other.queue)
        return all(node.over(self.short, self.held()) for node in branch)

    def has_claim(self, fork):
        demand, held = self.demand, self.held()
        for node in self.queue.path():
            if node is fork:
                break
            if all(node.used(s, held) + a <= node.total(s) for s, a in demand.items()):
                return True
            demand = {s: max(0, a - node.spare(s, held)) for s, a in demand.items()}
        return False

    def tier(self, other, borrow):
        """The tier, the reason, and whether it may go in a borrowing pass."""
        if other.queue is self.queue:
            return 3, "InQueuePreemption", True
        if self.has_claim(fork_and_branch(self.queue, other.queue)[0]):
            return 1, "CohortReclamation", True
        if (
            borrow.get("policy") == "LowerPriority"
            and other.priority < self.work.priority
            and other.priority <= borrow.get("maxPriorityThreshold", inf)
        ):
            return 2, "ReclaimWhileBorrowing", True
        return 2, "CohortReclamation", False

    def by_tiers(self):
        borrow = self.queue.policy.get("borrowWithinCohort", {})
        never = borrow.get("policy", "Never") == "Never"
        tiers = {w: self.tier(w, borrow) for w in self.candidates if self.branch_is_over(w)}
        filled = {tier for tier, _, _ in tiers.values()}
        is_full = any(self.queue.used(s, self.held()) >= self.queue.nominal(s) for s in self.short)
        if filled <= {3} or (never and is_full):
            passes = [False]
        else:
            passes = [True, False] if never and 1 not in filled else [False, True]
        for nominal in passes:
            self.removed = {}
            for other in sorted(tiers, key=lambda other: tiers[other][0]):
                _, reason, may_go = tiers[other]
                if (nominal or may_go) and self.branch_is_over(other):
                    self.removed[other] = reason
                    if self.is_met(nominal):
                        return self.put_back(nominal)
        return {}

    def pick(self, node, lists):
        held = self.held(self.charge)
        if node not in self.queue.path() and not node.over(node.path()[-1].slots(), held):
            return None
        if node.is_queue:
            return node if lists.get(node) else None
        ranked = []
        for child in node.children:
            if queue := self.pick(child, lists):
                order = self.victim_order(lists[queue][0]) if child.is_queue else ()
                ranked.append((child.share(held), not child.is_queue, [-n for n in order], queue))
        if not ranked:
            return None
        best = max(ranked, key=lambda entry: entry[:3])
        self.pool.had_tie |= sum(entry[:3] == best[:3] for entry in ranked) > 1
        return best[3]

    def passes(self, strategy, other):
        fork, branch = fork_and_branch(self.queue, other.queue)
        held = self.held(self.charge)
        mine = next(node for node in self.queue.path() if node.parent is fork).share(held)
        if strategy == "LessThanInitialShare":
            return mine < branch[-1].share(held)
        return mine <= branch[-1].share(self.held(self.charge, without=other))

    def would_come_back(self, other):
        """Berth's own rule: work that would reclaim its room at once is spared."""
        policy = other.queue.policy.get("reclaimWithinCohort", "Never")
        outranks = policy == "LowerPriority" and other.priority > self.work.priority
        is_owner = not other.queue.over(other.demand, self.held(self.charge))
        return other.requeues_left and is_owner and (policy == "Any" or outranks)

    def by_shares(self):
        root, strategies = self.queue.path()[-1], self.pool.strategies
        lists, aside = defaultdict(list), defaultdict(list)
        for other in self.candidates:
            if other.queue is self.queue or other.queue.over(self.short, self.held()):
                lists[other.queue].append(other)
        borrows = self.queue.over(self.short, self.held(self.charge))
        while queue := self.pick(root, lists):
            while lists[queue]:
                other = lists[queue].pop(0)
                if queue is self.queue:
                    self.removed[other] = "InQueuePreemption"
                elif not borrows:
                    self.removed[other] = "CohortReclamation"
                elif self.would_come_back(other):
                    continue
                elif self.passes(strategies[0], other):
                    self.removed[other] = "FairSharing"
                else:
                    aside[queue].append(other)
                    continue
                if self.is_met():
                    return self.put_back()
                break
        while len(strategies) == 2 and (queue := self.pick(root, aside)):
            other = aside.pop(queue)[0]
            if self.passes("LessThanInitialShare", other) and not self.would_come_back(other):
                self.removed[other] = "FairSharing"
                if self.is_met():
                    return self.put_back()
        return {}


@dataclass
class Plan:
    work: Work
    pod_sets: dict
    demand: dict
    level: int
    victims: dict


class Reference:
    """`history` has each workload's admissions and evictions, in order.

    `had_tie` says that the rules left a choice open, so that another answer may be right too.
    """

    def __init__(self, events):
        self.waiting, self.running, self.queues = [], [], {}
        self.history, self.had_tie, self.serial = defaultdict(list), False, count()
        # Those that have preempted since a workload last came or ended. They may not again.
        self.spent = set()
        for _, together in groupby(events, lambda event: event["time"]):
            for event in together:
                self.apply(event)
            for root in dict.fromkeys(queue.path()[-1] for queue in self.queues.values()):
                while not self.paused and (plan := self.winner(root)):
                    self.carry_out(plan)

    def apply(self, event):
        is_live = any(work.id == event.get("id") for work in self.running + self.waiting)
        if is_live or event["type"] != "workload.cancelled":
            self.spent.clear()
        if event["type"] == "config.applied":
            self.configure(event["config"])
        elif event["type"] == "workload.cancelled":
            for work in self.running:
                if work.id == event["id"]:
                    self.history[work.id].append("Cancelled")
            self.running = [work for work in self.running if work.id != event["id"]]
            self.waiting = [work for work in self.waiting if work.id != event["id"]]
        else:
            self.arrive(event)

    def configure(self, config):
        settings = config.get("settings", {})
        self.flavors, self.paused = config.get("flavors", {}), settings.get("paused")
        self.fair = settings.get("fairSharing")
        self.strategies = settings.get("fairSharingStrategies", STRATEGIES)
        self.ignored = tuple(settings.get("ignoredResources", ()))
        self.queues = {name: Node(spec, True) for name, spec in config["queues"].items()}
        cohorts = {name: Node(spec, False) for name, spec in config.get("cohorts", {}).items()}
        for node in [*self.queues.values(), *cohorts.values()]:
            if name := node.spec.get("cohort") or node.spec.get("parent"):
                node.parent = cohorts.setdefault(name, Node({}, False))
                node.parent.children.append(node)
        for name, queue in self.queues.items():
            queue.name = name
        for work in self.waiting + self.running:
            work.queue = self.queues[work.queue.name]

    def arrive(self, event):
        pod_sets = event.get("podSets") or [
            {"name": "main", "count": 1, "requests": event["requests"]}
        ]
        work = Work(event["id"], self.queues[event["queue"]], event.get("priority", 0))
        work.arrival = work.admission = next(self.serial)
        work.pod_sets, work.requeues_left = pod_sets, event.get("maxRequeues", inf)
        if event["type"] == "workload.submitted":
            self.waiting.append(work)
            return
        work.demand = Counter()
        for pods in pod_sets:
            for resource, wanted in self.asks(work, pods, pods["count"]).items():
                if resource in pods["flavors"]:
                    work.demand[pods["flavors"][resource], resource] += wanted
        self.running.append(work)

    def asks(self, work, pods, size):
        requests = {
            r: amount(a) for r, a in pods["requests"].items() if not r.startswith(self.ignored)
        }
        if any("pods" in group for group in work.queue.groups):
            requests["pods"] = 1
        return {resource: each * size for resource, each in requests.items()}

    def grade(self, work, slot, wanted):
        queue, held = work.queue, self.running
        source = queue.source(slot, wanted, held)
        if wanted > queue.ceiling(slot):
            return NO_FIT, 0
        if queue.fits({slot: wanted}, held):
            return FIT, source.height()
        if not (
            wanted <= queue.nominal(slot)
            or source.parent
            or queue.policy.get("borrowWithinCohort", {}).get("policy", "Never") != "Never"
            or (self.fair and queue.policy.get("reclaimWithinCohort", "Never") != "Never")
        ):
            return NO_FIT, 0
        victims = Search(self, work, {slot: wanted}, [slot]).run()
        if not victims:
            return BLOCKED, source.height()
        level = queue.source(slot, wanted, [w for w in held if w not in victims]).height()
        return PREEMPT if any(victim.queue is queue for victim in victims) else RECLAIM, level

    def choose(self, work, pods, flavors, asks, taken):
        """The flavor for one resource group, and its slots' grades. Nothing for NoFit."""
        fungibility = work.queue.spec.get("flavorFungibility", {})

        def rank(grade):
            kind, level = grade
            if kind > BLOCKED and fungibility.get("preference") == "PreemptionOverBorrowing":
                return PREEMPT, -level, kind
            return min(kind, PREEMPT), kind, -level

        seen = []
        for flavor in flavors:
            if not is_eligible(self.flavors.get(flavor, {}), pods):
                continue
            slots = {(flavor, resource): wanted for resource, wanted in asks.items()}
            grades = {slot: self.grade(work, slot, a + taken[slot]) for slot, a in slots.items()}
            kind, level = worst = min(grades.values(), key=rank)
            if kind != NO_FIT:
                seen.append((rank(worst), grades))
            if not (
                kind <= BLOCKED
                or (kind != FIT and fungibility.get("whenCanPreempt") != "MayStopSearch")
                or (level and fungibility.get("whenCanBorrow") == "TryNextFlavor")
            ):
                return grades
        return max(seen, key=lambda entry: entry[0])[1] if seen else None

    def plan_at(self, work, sizes):
        demand, short, level, chosen = Counter(), set(), 0, {}
        for pods, size in zip(work.pod_sets, sizes, strict=True):
            asks, flavors = self.asks(work, pods, size), {}
            if any(
                a and not any(r in group for group in work.queue.groups) for r, a in asks.items()
            ):
                return None
            for group, names in work.queue.groups.items():
                if not (part := {r: a for r, a in asks.items() if r in group}):
                    continue
                if not (grades := self.choose(work, pods, names, part, demand)):
                    return None
                for slot, (kind, slot_level) in grades.items():
                    flavors[slot[1]] = slot[0]
                    demand[slot] += asks[slot[1]]
                    level = max(level, slot_level)
                    short |= {slot} if kind != FIT else set()
            chosen[pods["name"]] = {"count": size, "flavors": flavors}
        victims = Search(self, work, demand, short).run() if short else {}
        return Plan(work, chosen, demand, level, victims) if victims or not short else None

    def plan(self, work):
        """Every size is tried. Kueue and Berth bisect, which in rare cases passes one over."""
        slacks = [pods["count"] - pods.get("minCount", pods["count"]) for pods in work.pod_sets]
        for step in range(sum(slacks) + 1):
            cuts = [slack * step // max(1, sum(slacks)) for slack in slacks]
            sizes = [pods["count"] - cut for pods, cut in zip(work.pod_sets, cuts, strict=True)]
            if plan := self.plan_at(work, sizes):
                return plan
        return None

    def head(self, queue):
        line = [work for work in self.waiting if work.queue is queue and not queue.stopped]
        line.sort(key=lambda work: (-work.priority, work.arrival))
        is_strict = queue.spec.get("queueingStrategy") == "StrictFIFO"
        return next(filter(None, map(self.plan, line[:1] if is_strict else line)), None)

    def winner(self, node):
        if node.is_queue:
            return self.head(node)

        def rating(entry):
            child, plan = entry
            held = [*self.running, Work("", plan.work.queue, demand=plan.demand)]
            first = (child.over(plan.demand, held), child.share(held)) if self.fair else plan.level
            return first, -plan.work.priority, plan.work.arrival

        sent = [(child, plan) for child in node.children if (plan := self.winner(child))]
        return min(sent, key=rating)[1] if sent else None

    def carry_out(self, plan):
        for victim, reason in plan.victims.items():
            self.running.remove(victim)
            self.history[victim.id].append(reason)
            if victim.requeues_left:
                victim.requeues_left -= 1
                self.waiting.append(victim)
            else:
                self.spent.clear()
        work = plan.work
        if plan.victims:
            self.spent.add(work)
        work.demand, work.admission = plan.demand, next(self.serial)
        self.waiting.remove(work)
        self.running.append(work)
        self.history[work.id].append(plan.pod_sets)
