"""What the fold keeps. All of it is integers, and all of it is in the recorder's checkpoints.

A quantity that holds still between decisions is kept as a level and a base, such that its sum
over time up to `t` is `base + level * t`. So a decision touches its own queue and no other, and
any queue can still be read at any time. Amounts are thousandths and times are milliseconds.

Times here are steady: they count elapsed time, and leave out the steps of the scheduler's clock.
"""

from msgspec import Struct, field

from berth.model.decisions import EvictionReason, Outcome, RejectionReason
from berth.summary.histogram import Histogram

# (resource, flavor, amount)
Charge = tuple[str, str, int]

SLOWDOWN_UNIT = 1_000_000
# Producers choose a workload's class, so there is a limit to how many get figures of their own.
MAX_CLASSES = 1000
OTHER_CLASS = "other"
# They choose its resources too. These limits spare the usual ones, and any that has a quota.
MAX_QUEUE_RESOURCES = 256
MAX_POOL_RESOURCES = 2048


class Meter(Struct, array_like=True, gc=False):
    """The usage, borrowing and quota of one resource."""

    used: int = 0
    used_base: int = 0
    peak: int = 0
    borrowed: int = 0
    borrowed_base: int = 0
    nominal: int = 0
    nominal_base: int = 0
    # By flavor. Without any quota, nothing counts as borrowed.
    quotas: dict[str, int] = {}
    usage: dict[str, int] = {}
    # The latest config's `ignoredResources` covers it.
    is_ignored: bool = False

    def charge(self, flavor: str, amount: int, time: int, pool: "Meter") -> None:
        """To a queue and its pool, which borrows from nobody. A negative amount gives back."""
        area = amount * time
        self.used += amount
        self.used_base -= area
        pool.used += amount
        pool.used_base -= area
        if self.used > self.peak:
            self.peak = self.used
        if pool.used > pool.peak:
            pool.peak = pool.used
        usage = self.usage[flavor] = self.usage.get(flavor, 0) + amount
        if self.quotas and (self.borrowed or usage > self.quotas.get(flavor, 0)):
            self._measure_borrowing(time)

    def set_quotas(self, quotas: dict[str, int], time: int) -> None:
        nominal = sum(quotas.values())
        self.nominal_base -= (nominal - self.nominal) * time
        self.nominal, self.quotas = nominal, quotas
        self._measure_borrowing(time)

    def _measure_borrowing(self, time: int) -> None:
        borrowed = 0
        if self.quotas:
            for flavor, usage in self.usage.items():
                borrowed += max(0, usage - self.quotas.get(flavor, 0))
        self.borrowed_base -= (borrowed - self.borrowed) * time
        self.borrowed = borrowed

    def restart(self, time: int) -> None:
        self.used_base = -self.used * time
        self.borrowed_base = -self.borrowed * time
        self.nominal_base = -self.nominal * time
        self.peak = self.used

    def sums(self, time: int) -> tuple[int, int, int]:
        """Usage, borrowing and quota, each summed up to `time`."""
        return (
            self.used_base + self.used * time,
            self.borrowed_base + self.borrowed * time,
            self.nominal_base + self.nominal * time,
        )


class Tally(Struct, array_like=True, gc=False):
    """What became of the workloads of one queue or class."""

    name: str
    count: int = 0
    pending: int = 0
    admitted: int = 0
    never_admitted: int = 0
    admissions: int = 0
    forced_releases: int = 0
    slowdowns: int = 0
    slowdown_total: int = 0
    evictions: dict[EvictionReason, int] = {}
    outcomes: dict[Outcome, int] = {}
    rejections: dict[RejectionReason, int] = {}
    wasted: dict[str, int] = {}
    first_wait: Histogram = field(default_factory=Histogram)
    last_wait: Histogram = field(default_factory=Histogram)
    finish: Histogram = field(default_factory=Histogram)
    # Of the pending.
    ineligible: int = 0

    @property
    def backlog(self) -> int:
        """Those that are known to wait for room."""
        return self.pending - self.ineligible

    def restarted(self) -> "Tally":
        """A tally of only the workloads that are open now."""
        count = self.pending + self.admitted
        return Tally(self.name, count, self.pending, self.admitted, ineligible=self.ineligible)


class Account(Struct, array_like=True, gc=False):
    """All that is kept about one queue."""

    tally: Tally
    first_time: int
    class_: str = "default"
    cohort: str | None = None
    active: bool = False
    first_active_time: int | None = None
    max_pending: int = 0
    # The base that goes with the level `tally.backlog`.
    pending_base: int = 0
    meters: dict[str, Meter] = {}
    unmetered_admissions: int = 0
    # The other names by which a submission can only mean this queue.
    aliases: tuple[str, ...] = ()


class OpenWorkload(Struct, array_like=True, omit_defaults=True, gc=False):
    queue: str
    class_: str
    # If its `queued` has expired, this is when it was first seen, and `priority` is None.
    submitted: int
    # When it began to wait, or to hold resources.
    since: int
    priority: int | None = None
    namespace: str | None = None
    name: str | None = None
    user: str | None = None
    # Whether its admissions say how long it waited.
    timed: bool = False
    # None while it waits.
    charges: list[Charge] | None = None
    attempts: int = 0
    first_wait: int | None = None
    last_wait: int | None = None
    waited: int = 0
    wasted: int = 0
    evictions: int = 0
    last_eviction: EvictionReason | None = None
    # It was queued so. Only its admission will say since when it has waited for room.
    ineligible: bool = False
    ineligible_ms: int = 0


class Ledger(Struct):
    """The fold's state, or the part of it that changed. A workload that is None has finished."""

    seq: int = 0
    time: int = 0
    first_time: int | None = None
    missed: int = 0
    meters: dict[str, Meter] = {}
    queues: dict[str, Account] = {}
    classes: dict[str, Tally] = {}
    workloads: dict[str, OpenWorkload | None] = {}
    # What the scheduler's clock is ahead of the steady time.
    skew: int = 0
    # By how much `time` has gone back, in all, where no `clockOffset` accounted for it.
    set_back: int = 0
