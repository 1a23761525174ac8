"""The fold over decisions. It goes by their own times, so live, restarted and simulated runs agree.

It keeps the open workloads and a bounded tally for each queue and class, and nothing else.
An array counts as its tasks, so the decisions about it as a whole change no figure.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from sys import intern
from typing import Any, Protocol

from berth.model.config import Config, Quota
from berth.model.decisions import (
    Admitted,
    AnyDecision,
    ConfigAccepted,
    Evicted,
    Finished,
    Outcome,
    Queued,
    Rejected,
    Requeued,
    WorkloadDecision,
)
from berth.model.quantity import MILLI
from berth.model.resources import USUAL_RESOURCES
from berth.model.summaries import Summary
from berth.summary import figures
from berth.summary.fold_state import FoldState
from berth.summary.histogram import add_sample
from berth.summary.ledger import (
    MAX_POOL_RESOURCES,
    MAX_QUEUE_RESOURCES,
    SLOWDOWN_UNIT,
    Account,
    Charge,
    Ledger,
    Meter,
    OpenWorkload,
    Tally,
)

# In the bounded slowdown, a shorter run counts as this long.
_SHORTEST_RUN_MS = 10_000
# An enum's attributes are slow to read.
_EVICTED = Outcome.EVICTED


class Observer(Protocol):
    """Hears of what the fold is about to forget, or learns too late to keep."""

    def backlog_corrected(self, queue: str, start: int, end: int, change: int) -> None: ...

    def released(self, workload: OpenWorkload, held_ms: int) -> None: ...

    def finished(self, workload: OpenWorkload, decision: Finished) -> None: ...


class Fold(FoldState):
    def __init__(
        self, saved: Iterable[Ledger] | None = None, observer: Observer | None = None
    ) -> None:
        super().__init__(saved)
        # For a stream whose beginning has expired: the config to use until it brings one.
        self.assumed: Config | None = None
        self._window_start = 0
        self._index_aliases()
        self._observer = observer
        self._handlers: dict[type, Callable[[Any], None]] = {
            Queued: self._on_queued,
            Admitted: self._on_admitted,
            Evicted: self._on_evicted,
            Requeued: self._on_requeued,
            Finished: self._on_finished,
            Rejected: self._on_rejected,
            ConfigAccepted: lambda decision: self._configure(decision.config),
        }

    def add(self, decisions: Iterable[AnyDecision]) -> None:
        handlers, clock, offset = self._handlers, None, None
        for decision in decisions:
            if (gap := decision.seq - self.seq) != 1:
                if gap < 1:
                    continue
                self.missed += gap - 1
            self.seq = decision.seq
            if decision.time != clock or decision.clock_offset != offset:
                clock, offset = decision.time, decision.clock_offset
                self._pass_time(clock, offset)
            if handler := handlers.get(type(decision)):
                handler(decision)

    def steady_time(self, clock: int, offset: int) -> int:
        """Of the next decision, given its `time` and `clock_offset`."""
        time = clock - offset + self.set_back
        return time if time > self.time else self.time

    def summary(self) -> Summary:
        return figures.summarize(self.ledger())

    def queue_named(self, name: str) -> str | None:
        """The queue that a submission meant, as far as its `queue` alone can tell."""
        return self._aliases.get(name) or (name if name in self.queues else None)

    def _pass_time(self, clock: int, offset: int) -> None:
        self.time = self.steady_time(clock, offset)
        self.skew = clock - self.time
        self.set_back = offset - self.skew
        if self.first_time is None:
            self.first_time = self.time
        if self.assumed is not None:
            self._configure(self.assumed)
            self.assumed = None

    def _index_aliases(self) -> None:
        self._aliases = {alias: name for name, q in self.queues.items() for alias in q.aliases}

    def _configure(self, config: Config) -> None:
        aliases, ignored = _aliases(config), config.settings.ignored_resources
        for name in config.queues:
            if name not in self.queues:
                self._account(name)
        for name, account in self.queues.items():
            queue, before = config.queues.get(name), _configured(account)
            account.active = queue is not None and queue.stop_policy == "None"
            if account.active and account.first_active_time is None:
                account.first_active_time = self.time
            if queue is not None:
                account.class_, account.cohort = queue.class_, queue.cohort
            account.aliases = tuple(aliases.get(name, ()))
            _set_quotas(account.meters, queue.quotas if queue else (), ignored, self.time)
            if _configured(account) != before:
                self.changed_queues.add(name)
        self._index_aliases()
        quotas = [quota for queue in config.queues.values() for quota in queue.quotas]
        quotas += [quota for cohort in config.cohorts.values() for quota in cohort.quotas]
        _set_quotas(self.meters, quotas, ignored, self.time)

    def start_window(self, time: int) -> None:
        """Forget all before `time`, apart from which workloads are open and what they hold."""
        self.time = self.first_time = self._window_start = time
        self.classes = {name: tally.restarted() for name, tally in self.classes.items()}
        for meter in self.meters.values():
            meter.restart(time)
        for account in self.queues.values():
            account.tally = account.tally.restarted()
            account.first_time = time
            account.first_active_time = time if account.active else None
            account.max_pending = account.tally.pending
            account.pending_base = -account.tally.backlog * time
            for meter in account.meters.values():
                meter.restart(time)
        self.changed_queues.update(self.queues)
        for workload in self.workloads.values():
            if not workload.attempts:
                for tally in self._tallies(workload):
                    tally.never_admitted += 1

    def held_ms(self, workload: OpenWorkload) -> int:
        """For how much of the window its present attempt has held resources."""
        return self.time - max(workload.since, self._window_start)

    def _on_queued(self, decision: Queued) -> None:
        if decision.id in self.workloads:
            # The id is in use again, so the end of its earlier workload was among the missed.
            self._close(decision.id, self._find(decision, attempts=0), wasted=False)
        submitted = decision.submitted_time - self.skew
        if not 0 <= submitted <= self.time:
            submitted = max(0, min(submitted, self.time))
        workload = OpenWorkload(
            decision.queue,
            decision.class_,
            submitted,
            submitted,
            decision.priority,
            decision.namespace,
            decision.name,
            decision.user,
            not decision.adopted,
        )
        workload.ineligible = decision.ineligible
        self._open(decision.id, workload)

    def _on_admitted(self, decision: Admitted) -> None:
        workload = self._find(decision, 0)
        tallies, time = self._tallies(workload), self.time
        origin = earlier_origin = workload.submitted + workload.ineligible_ms
        if workload.charges is not None:
            self._release(workload, tallies, wasted=True)
        else:
            if decision.eligible_time is not None or workload.ineligible:
                self._date_wait(workload, tallies, decision.eligible_time)
                origin = workload.submitted + workload.ineligible_ms
            self._stop_waiting(workload, tallies)
        if workload.timed:
            wait, earlier = time - origin, workload.last_wait
            if earlier is None:
                workload.first_wait = wait
                of_queue, of_class = tallies
                first, last = of_queue.first_wait, of_queue.last_wait
                add_sample(wait, (first, last, of_class.first_wait, of_class.last_wait))
            else:
                histograms = [tally.last_wait for tally in tallies]
                if earlier_origin + earlier >= self._window_start:
                    for histogram in histograms:
                        histogram.withdraw(earlier)
                add_sample(wait, histograms)
            workload.last_wait = wait
        for tally in tallies:
            tally.admitted += 1
            tally.admissions += 1
            if not workload.attempts:
                tally.never_admitted -= 1
        workload.attempts = decision.attempt if decision.attempt > 1 else 1
        workload.since = time
        workload.charges = self._charges(self.queues[workload.queue], decision)
        self._charge(workload, 1)

    def _on_evicted(self, decision: Evicted) -> None:
        workload = self._find(decision, decision.attempt)
        workload.evictions += 1
        workload.last_eviction = reason = decision.reason
        for tally in self._tallies(workload):
            tally.evictions[reason] = tally.evictions.get(reason, 0) + 1

    def _on_requeued(self, decision: Requeued) -> None:
        workload = self._find(decision, decision.attempt)
        tallies = self._tallies(workload)
        for tally in tallies:
            tally.forced_releases += decision.forced
        if workload.charges is not None:
            self._release(workload, tallies, wasted=True)
            workload.since = self.time
            self._start_waiting(workload, tallies)

    def _on_finished(self, decision: Finished) -> None:
        workload = self._find(decision, decision.attempt)
        slowdown = 0 if workload.charges is None else bounded_slowdown(workload, self.time)
        outcome = decision.outcome
        of_queue, of_class = tallies = self._close(decision.id, workload, outcome is _EVICTED)
        for tally in tallies:
            tally.outcomes[outcome] = tally.outcomes.get(outcome, 0) + 1
            if decision.forced:
                tally.forced_releases += 1
            if slowdown:
                tally.slowdowns += 1
                tally.slowdown_total += slowdown
        if workload.priority is not None:
            add_sample(self.time - workload.submitted, (of_queue.finish, of_class.finish))
        if self._observer:
            self._observer.finished(workload, decision)

    def _on_rejected(self, decision: Rejected) -> None:
        tallies = [self._class(decision.class_)]
        # A queue that does not exist gets no figures, or every typo would make one.
        if queue := self.queue_named(decision.queue):
            tallies.append(self._account(queue).tally)
        for tally in tallies:
            tally.rejections[decision.reason] = tally.rejections.get(decision.reason, 0) + 1

    def _find(self, decision: WorkloadDecision, attempts: int) -> OpenWorkload:
        """The decision's workload. One whose beginning was missed is opened here, untimed."""
        workload = self.workloads.get(decision.id)
        if workload is None:
            workload = OpenWorkload(decision.queue, decision.class_, self.time, self.time)
            workload.attempts = attempts
            workload.charges = [] if attempts else None
            self._open(decision.id, workload)
        elif self._changed_workloads is not None:
            self._changed_workloads.setdefault(decision.id, True)
        return workload

    def _open(self, id_: str, workload: OpenWorkload) -> None:
        if self._changed_workloads is not None:
            self._changed_workloads.setdefault(id_, False)
        self.workloads[id_] = workload
        tallies = self._tallies(workload)
        for tally in tallies:
            tally.count += 1
            if workload.attempts:
                tally.admitted += 1
            else:
                tally.never_admitted += 1
        if not workload.attempts:
            self._start_waiting(workload, tallies)

    def _close(self, id_: str, workload: OpenWorkload, wasted: bool) -> tuple[Tally, Tally]:
        tallies = self._tallies(workload)
        if workload.charges is None:
            if workload.ineligible:
                self._date_wait(workload, tallies, None)
            self._stop_waiting(workload, tallies)
        else:
            self._release(workload, tallies, wasted)
        del self.workloads[id_]
        return tallies

    def _start_waiting(self, workload: OpenWorkload, tallies: tuple[Tally, Tally]) -> None:
        for tally in tallies:
            tally.pending += 1
        account = self.queues[workload.queue]
        if workload.ineligible:
            for tally in tallies:
                tally.ineligible += 1
        else:
            account.pending_base -= self.time
        if account.tally.pending > account.max_pending:
            account.max_pending = account.tally.pending

    def _date_wait(
        self, workload: OpenWorkload, tallies: tuple[Tally, Tally], eligible_time: int | None
    ) -> None:
        """The wait that is about to end was for room only from `eligible_time` on, if at all."""
        began = self.time if eligible_time is None else eligible_time - self.skew
        began = max(workload.since, min(began, self.time))
        if workload.ineligible:
            for tally in tallies:
                tally.ineligible -= 1
            self.queues[workload.queue].pending_base -= self.time
            start, end, change = began, self.time, 1
        else:  # It was held after it had been queued.
            start, end, change = workload.since, began, -1
        if self._observer and start < end:
            self._observer.backlog_corrected(workload.queue, start, end, change)
        workload.ineligible_ms += began - workload.since
        workload.ineligible, workload.since = False, began

    def _stop_waiting(self, workload: OpenWorkload, tallies: tuple[Tally, Tally]) -> None:
        for tally in tallies:
            tally.pending -= 1
        self.queues[workload.queue].pending_base += self.time
        workload.waited += self.time - workload.since

    def _release(self, workload: OpenWorkload, tallies: tuple[Tally, Tally], wasted: bool) -> None:
        self._charge(workload, -1)
        for tally in tallies:
            tally.admitted -= 1
        if wasted:
            workload.wasted += self.time - workload.since
            held = self.held_ms(workload)
            for resource, _, amount in workload.charges or ():
                for tally in tallies:
                    tally.wasted[resource] = tally.wasted.get(resource, 0) + amount * held
        if self._observer:
            self._observer.released(workload, self.held_ms(workload))
        workload.charges = None

    def _charges(self, account: Account, decision: Admitted) -> list[Charge]:
        """What counts against quota: the resources that have a flavor, and `pods` for each pod.

        It leaves out those that have no meter in the queue, and cannot be given one.
        """
        charges, is_whole = [], True
        for pods in decision.pod_sets:
            requests = pods.requests.amounts
            for resource, flavor in pods.flavors.items():
                if each := MILLI if resource == "pods" else requests.get(resource):
                    if resource in account.meters or self._add_meter(account, resource):
                        charges.append((intern(resource), intern(flavor), pods.count * each))
                    else:
                        is_whole = False
        if not is_whole:
            account.unmetered_admissions += 1
        return charges

    def _add_meter(self, account: Account, resource: str) -> bool:
        has_room = resource in USUAL_RESOURCES or (
            len(account.meters) < MAX_QUEUE_RESOURCES
            and (resource in self.meters or len(self.meters) < MAX_POOL_RESOURCES)
        )
        if has_room:
            account.meters[resource] = Meter()
            self.meters.setdefault(resource, Meter())
        return has_room

    def _charge(self, workload: OpenWorkload, sign: int) -> None:
        meters, time = self.queues[workload.queue].meters, self.time
        for resource, flavor, amount in workload.charges or ():
            meters[resource].charge(flavor, sign * amount, time, self.meters[resource])


def bounded_slowdown(workload: OpenWorkload, time: int) -> int:
    """Of a workload whose attempt ends it at `time`. Zero if its wait is not known."""
    if not workload.timed:
        return 0
    elapsed = time - workload.submitted - workload.ineligible_ms
    if elapsed <= _SHORTEST_RUN_MS:
        return SLOWDOWN_UNIT
    run = max(time - workload.since, _SHORTEST_RUN_MS)
    return max(SLOWDOWN_UNIT, elapsed * SLOWDOWN_UNIT // run)


def _configured(account: Account) -> tuple[object, ...]:
    """All that a config sets."""
    meters = [(meter.quotas, meter.is_ignored) for meter in account.meters.values()]
    return account.active, account.class_, account.cohort, account.aliases, meters


def _aliases(config: Config) -> dict[str, list[str]]:
    """By queue. A rejection has no namespace, so `NAMESPACE/NAME` counts if the name is unique."""
    queues_of = defaultdict(set)
    for name, queue in config.queues.items():
        for alias in queue.aliases:
            queues_of[alias].add(name)
            queues_of[alias.rpartition("/")[2]].add(name)
    by_queue = defaultdict(list)
    for alias, queues in queues_of.items():
        if len(queues) == 1 and alias not in config.queues:
            by_queue[queues.pop()].append(alias)
    return by_queue


def _set_quotas(
    meters: dict[str, Meter], quotas: Iterable[Quota], ignored: tuple[str, ...], time: int
) -> None:
    by_resource: dict[str, dict[str, int]] = {resource: {} for resource in meters}
    for quota in quotas:
        for resource, amount in quota.nominal.pairs:
            by_flavor = by_resource.setdefault(resource, {})
            by_flavor[quota.flavor] = by_flavor.get(quota.flavor, 0) + amount
    for resource, by_flavor in by_resource.items():
        meter = meters.setdefault(resource, Meter())
        # A quota that nothing is charged to would read as idle. One of `pods` is always charged.
        meter.is_ignored = resource.startswith(ignored) and resource != "pods"
        meter.set_quotas({} if meter.is_ignored else by_flavor, time)
