"""Counts of what the engine did, for metrics and round reports. Nothing is decided from them."""

from typing import Any, NamedTuple

from berth.engine.admission.search import Plan
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.shape import Shape, total_requests
from berth.engine.workloads.workload import Workload
from berth.model.decisions import EvictionReason
from berth.model.status import Tally


class Movement(NamedTuple):
    """An admission or, with a reason, an eviction."""

    queue: str
    reason: EvictionReason | None
    priority_class: str | None
    pods: int
    resources: tuple[tuple[str, int], ...]


class Activity:
    def __init__(self) -> None:
        self.is_kept = True
        self.tally = Tally()
        self.rounds = 0
        # The rest is since the last round report.
        self.reported_seq = 0
        self.considered = 0
        self.skipped = 0
        # By the fields of a `Movement`, as a plain tuple is quicker to make.
        self._movements: dict[tuple[Any, ...], int] = {}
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

    def note_plan(self, plan: Plan) -> None:
        if not self.is_kept:
            return
        tally, counts, workload = self.tally, plan.choice.counts, plan.request.workload
        is_whole = counts == plan.request.shape.counts
        tally.attempts["preempting" if plan.victims else "admitted"] += 1
        tally.gang_sizes["admitted" if is_whole else "partial", sum(counts)] += 1
        if workload.group and workload.group.reason:
            self.note_enqueued(workload, "unblocked")
        if plan.victims:
            tally.preemption_attempts["victims"] += 1
            tally.preemption_victims[len(plan.victims)] += 1
            tally.preemption_candidates[plan.candidates] += 1
        elif plan.candidates:
            tally.preemption_attempts["unneeded"] += 1
        if plan.nodes and (gang := plan.request.gang_of(plan.choice)):
            for (kind, _), loads in zip(gang.parts, plan.placement() or (), strict=True):
                selection = plan.request.pool.fleet.index.select(kind.constraints)
                tally.evaluated_nodes[len(selection.names)] += 1
                # Nodes on which victims make room count too.
                tally.feasible_nodes[max(selection.count_with_room(kind.requests), len(loads))] += 1

    def note_admitted(
        self, queue: QueueState, workload: Workload, now: int, adopted: bool, was_ineligible: bool
    ) -> None:
        if self.is_kept:
            self.note_movement(workload, None)
            if not adopted:
                first = workload.since if was_ineligible else workload.submitted
                wait = queue.spec.class_, workload.attempt, first, workload.since, now
                self.tally.admissions.append(wait)

    def note_movement(self, workload: Workload, reason: EvictionReason | None) -> None:
        if self.is_kept:
            spec = workload.spec
            pods, resources = 1, spec.requests
            if resources is None:
                counts = [grant.count for grant in workload.current.grants]
                pods, resources = sum(counts), total_requests(spec.pod_sets, counts)
            key = workload.queue_name, reason, workload.priority_class, pods, resources.pairs
            self._movements[key] = self._movements.get(key, 0) + 1

    def take_movements(self) -> list[tuple[Movement, int]]:
        counted, self._movements = self._movements, {}
        return [(Movement(*key), times) for key, times in counted.items()]

    def note_start(self, delay: int) -> None:
        if self.is_kept:
            self.tally.start_delays.append(delay)

    def note_release(self, delay: int) -> None:
        if self.is_kept:
            self.tally.release_delays.append(delay)
