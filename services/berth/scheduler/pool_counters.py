"""Counters and histograms of what was decided. They count in bulk, once a commit has ended."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from berth.model.config import Config
from berth.model.decisions import (
    Admitted,
    ArrayFinished,
    CancelReason,
    Decision,
    Evicted,
    EvictionReason,
    Finished,
    Outcome,
    Queued,
    Rejected,
    RejectionReason,
    Requeued,
)
from berth.model.status import Tally
from berth.runtime.metrics import SIZE_BUCKETS, WAIT_BUCKETS, BulkHistogram

# By name: the help text and the labels. `queue` always comes first.
_COUNTERS = {
    "enqueued_workloads": ("Entries to a queue's line.", "queue", "cause"),
    "enqueued_pods": ("Entries to any line, in pods.", "cause"),
    "admitted_workloads": ("Admissions.", "queue"),
    "finished_workloads": ("Workloads that ended.", "queue", "outcome"),
    "cancelled_workloads": ("Workloads that Berth itself cancelled.", "queue", "reason"),
    "finished_arrays": ("Arrays that ended.", "queue", "outcome"),
    "rejected_workloads": ("Submissions that were refused.", "reason"),
    "evicted_workloads": ("Evictions.", "queue", "reason"),
    "preemptions": ("Victims, by the preemptor's queue.", "queue", "reason"),
    "forced_releases": ("Evictions that ended at their deadline, with no report.", "queue"),
    "admission_attempts": ("Tries to admit a workload.", "result"),
    "preemption_attempts": ("Searches for victims.", "result"),
    "ignored_events": ("Valid events that changed nothing.", "reason"),
}
_CANCEL_REASONS: frozenset[str] = frozenset(CancelReason)

# By the values of the labels.
Counts = dict[tuple[str, ...], int]


class DecisionCounts:
    """Of one transaction. They are counted as they are made, so that none need be kept."""

    def __init__(self) -> None:
        self.of_queues: dict[str, Counts] = defaultdict(lambda: defaultdict(int))
        self.rejected: dict[str, int] = defaultdict(int)

    def add(self, decisions: Sequence[Decision]) -> None:
        counts = self.of_queues
        admitted, finished = counts["admitted_workloads"], counts["finished_workloads"]
        for decision in decisions:
            if type(decision) is Queued:
                continue
            if type(decision) is Admitted:
                admitted[decision.queue,] += 1
            elif type(decision) is Finished or type(decision) is Requeued:
                if type(decision) is Finished:
                    finished[decision.queue, decision.outcome] += 1
                    # A failure's reason is any text that a downstream system sent.
                    if decision.reason in _CANCEL_REASONS and decision.outcome is Outcome.CANCELLED:
                        counts["cancelled_workloads"][decision.queue, decision.reason] += 1
                if decision.forced:
                    counts["forced_releases"][decision.queue,] += 1
            elif type(decision) is Evicted:
                counts["evicted_workloads"][decision.queue, decision.reason] += 1
            elif type(decision) is Rejected:
                self.rejected[decision.reason] += 1
            elif type(decision) is ArrayFinished:
                counts["finished_arrays"][decision.queue, decision.outcome] += 1


class PoolCounters(Collector):
    def __init__(self) -> None:
        self._counts: dict[str, Counts] = {name: defaultdict(int) for name in _COUNTERS}
        self._counts["rejected_workloads"] |= {(reason,): 0 for reason in RejectionReason}
        self._queues: set[str] = set()
        self._classes: set[str] = set()
        self._histograms = registry = CollectorRegistry()

        def wait(name: str, text: str, label: str | None = None) -> BulkHistogram:
            return BulkHistogram(f"berth_{name}_seconds", text, WAIT_BUCKETS, registry, label)

        def size(name: str, text: str, label: str | None = None) -> BulkHistogram:
            return BulkHistogram(f"berth_{name}", text, SIZE_BUCKETS, registry, label)

        self._wait = wait("admission_wait", "From entering a line to admission.", "queue_class")
        self._latency = wait("submit_to_admit", "From submission to the commit.", "attempt")
        self._start = wait("start_delay", "From admission to workload.started.")
        self._release = wait("eviction_release", "From eviction to release.")
        self._gangs = size("gang_size_pods", "Pods in a gang that was tried.", "result")
        self._candidates = size("preemption_candidates", "Workloads weighed in a search.")
        self._victims = size("preemption_victims", "Victims chosen in a search.")
        self._evaluated = size("placement_evaluated_nodes", "Open nodes that suited a pod set.")
        self._feasible = size("placement_feasible_nodes", "Those with room for one of its pods.")

    def follow(self, config: Config | None) -> None:
        """Labels name only what the config knows, so drop the series of what it no longer does."""
        queues = config.queues if config else {}
        self._queues = set(queues)
        self._classes = {queue.class_ for queue in queues.values()}
        self._wait.keep_only({"", *self._classes})
        for name, (_, *labels) in _COUNTERS.items():
            if labels[0] == "queue":
                counts = self._counts[name]
                for key in [key for key in counts if key[0] and key[0] not in queues]:
                    del counts[key]
        for name, queue in queues.items():
            self._counts["admitted_workloads"].setdefault((name,), 0)
            self._counts["forced_releases"].setdefault((name,), 0)
            if queue.lease_seconds:
                lapsed = name, EvictionReason.LEASE_EXPIRED
                self._counts["evicted_workloads"].setdefault(lapsed, 0)

    def count(self, decided: DecisionCounts, tally: Tally, now: int) -> None:
        for name, by_value in (
            ("rejected_workloads", decided.rejected),
            ("enqueued_pods", tally.enqueued_pods),
            ("admission_attempts", tally.attempts),
            ("preemption_attempts", tally.preemption_attempts),
            ("ignored_events", tally.ignored),
        ):
            for value, count in by_value.items():
                self._counts[name][value,] += count
        tallied: dict[str, Any] = {
            "enqueued_workloads": tally.enqueued,
            "preemptions": tally.preemptions,
        }
        for name, by_labels in (decided.of_queues | tallied).items():
            counts = self._counts[name]
            for labels, count in by_labels.items():
                counts[labels if labels[0] in self._queues else ("", *labels[1:])] += count
        self._sample_tally(tally, now)

    def _sample_tally(self, tally: Tally, now: int) -> None:
        for (result, pods), times in tally.gang_sizes.items():
            self._gangs.observe(pods, result, times)
        for histogram, sizes in (
            (self._candidates, tally.preemption_candidates),
            (self._victims, tally.preemption_victims),
            (self._evaluated, tally.evaluated_nodes),
            (self._feasible, tally.feasible_nodes),
        ):
            for size, times in sizes.items():
                histogram.observe(size, times=times)
        _observe_millis(self._start, tally.start_delays)
        _observe_millis(self._release, tally.release_delays)
        for (kind, attempt, submitted, began, admitted), times in Counter(tally.admissions).items():
            queue_class = kind if kind in self._classes else ""
            self._wait.observe(max(0, admitted - began) / 1000, queue_class, times)
            label = "3+" if attempt > 2 else str(attempt)
            self._latency.observe(max(0, now - submitted) / 1000, label, times)

    def collect(self) -> Iterator[Metric]:
        for name, (text, *labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"berth_{name}", text, labels=labels)
            for values, count in self._counts[name].items():
                family.add_metric(values, count)
            yield family
        yield from self._histograms.collect()


def _observe_millis(histogram: BulkHistogram, delays: Iterable[int]) -> None:
    for millis, times in Counter(delays).items():
        histogram.observe(millis / 1000, times=times)
