"""Counts of what the engine did, for metrics and round reports. Nothing is decided from them."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from berth.engine.workloads.shape import Shape, total_requests
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason
from berth.model.quantity import Resources
from berth.model.status import Tally

if TYPE_CHECKING:
    from berth.engine.admission.planner import Plan


class Movement(NamedTuple):
    """An admission or, with a reason, an eviction."""

    queue: str
    reason: EvictionReason | None
    priority_class: str | None
    pods: int
    resources: Resources


class Activity:
    def __init__(self) -> None:
        self.is_kept = True
        self.tally = Tally()
        self.rounds = 0
        # The rest is since the last round report.
        self.reported_seq = 0
        self.considered = 0
        self.skipped = 0
        self.movements: Counter[Movement] = Counter()
        # Queues where a reason for waiting has changed.
        self.reblocked: dict[str, None] = {}

    def take_tally(self) -> Tally:
        tally, self.tally = self.tally, Tally()
        return tally

    def note_enqueued(self, workload: Workload, cause: str) -> None:
        if self.is_kept:
            pod_sets = workload.spec.pod_sets
            self.tally.enqueued[workload.queue_name, cause] += 1
            self.tally.enqueued_pods[cause] += sum(p.count for p in pod_sets) if pod_sets else 1

    def note_skipped(self, workloads: int) -> None:
        self.skipped += workloads
        self.tally.attempts["skipped"] += workloads

    def note_refusal(self, shape: Shape, sought_victims: bool) -> None:
        self.tally.attempts["blocked"] += 1
        self.tally.gang_sizes["blocked", sum(shape.counts)] += 1
        self.tally.preemption_attempts["failed"] += sought_victims

    def note_plan(self, plan: "Plan") -> None:
        if not self.is_kept:
            return
        tally, counts = self.tally, plan.assignment.counts
        tally.attempts["preempting" if plan.victims else "admitted"] += 1
        tally.gang_sizes["admitted" if counts == plan.shape.counts else "partial", sum(counts)] += 1
        if plan.workload.group and plan.workload.group.reason:
            self.note_enqueued(plan.workload, "unblocked")
        if plan.victims:
            tally.preemption_attempts["victims"] += 1
            tally.preemption_victims[len(plan.victims)] += 1
            tally.preemption_candidates[plan.candidates] += 1
        elif plan.candidates:
            tally.preemption_attempts["unneeded"] += 1
        for loads in plan.placement or ():
            tally.evaluated_nodes[max(plan.evaluated, len(loads))] += 1
            tally.feasible_nodes[len(loads)] += 1

    def note_admitted(self, workload: Workload, now: int, adopted: bool) -> None:
        if self.is_kept:
            self.note_movement(workload, None)
            if not adopted:
                wait = workload.attempt, workload.submitted, workload.since, now
                self.tally.admissions.append((workload.queue.spec.class_, *wait))

    def note_movement(self, workload: Workload, reason: EvictionReason | None) -> None:
        if self.is_kept:
            counts = [grant.count for grant in workload.current.grants]
            resources = workload.spec.requests or total_requests(
                workload.spec.all_pod_sets(), counts
            )
            names = workload.queue_name, reason, workload.priority_class
            self.movements[Movement(*names, sum(counts), resources)] += 1

    def note_start(self, delay: int) -> None:
        if self.is_kept:
            self.tally.start_delays.append(delay)

    def note_release(self, delay: int) -> None:
        if self.is_kept:
            self.tally.release_delays.append(delay)
