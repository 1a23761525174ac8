"""The users of one queue: what they hold, what they may still have, and whose turn it is."""

from collections import Counter
from collections.abc import Iterator

from berth.engine.fleet.room import PODS
from berth.engine.quota.accounts import SHARE_BITS, UNLIMITED, WEIGHTLESS, Member
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import NO_RECORD, Amounts, Memory
from berth.engine.support.conditions import Condition, Gauge, at_least, known
from berth.engine.workloads.array import Array
from berth.engine.workloads.shape import total_requests
from berth.engine.workloads.workload import Workload
from berth.model.config import DEFAULT_WEIGHT, PerUser, Queue
from berth.model.limits import to_millis
from berth.model.quantity import MILLI
from berth.model.state import Kind, Subject

# Work that has one score: a user's and, under `ShortestEstimate`, with one limit.
Class = tuple[str, int]
# With no history, a workload is taken to need this part of its limit.
_UNKNOWN_PART = 4


class User:
    """One who has live work in the queue."""

    __slots__ = ("arrays", "claimed", "held", "running", "waiting")

    def __init__(self) -> None:
        self.waiting = self.running = 0
        self.arrays: dict[Array, None] = {}
        # What its work holds, and that with its claims. `running` counts claims too.
        self.held: Counter[str] = Counter()
        self.claimed: Counter[str] = Counter()

    def pending(self) -> int:
        return self.waiting + sum([array.asleep() for array in self.arrays])


_NOBODY = User()


class Users:
    def __init__(self, queue: Member, spec: Queue, memory: Memory, ledgers: list[Ledger]) -> None:
        self.queue = queue
        self.spec = spec
        self.memory = memory
        # Of the queue, and of the cohorts above it.
        self.ledgers = ledgers
        self.limits = spec.per_user or PerUser()
        self.subject = Subject(Kind.USE, False, queue.name)
        self.of: dict[str, User] = {}
        self.held: Counter[str] = Counter()
        # The stored holder of a line that goes by use.
        self.lead: str | None = memory.records.get(self.subject, NO_RECORD).lead
        self._ceilings: Counter[str] = Counter()
        self.read_ceilings()
        self._counted = {*self._ceilings, *self.limits.max_resources}
        for ledger in ledgers:
            self._counted.update(ledger.spec.hours, ledger.spec.per_user_hours)

    def read_ceilings(self) -> None:
        self._ceilings.clear()
        for account in self.queue.accounts.values():
            if account.is_listed:
                self._ceilings[account.resource] += account.ceiling

    def user(self, name: str) -> User:
        return self.of.get(name, _NOBODY)

    def subject_of(self, user: str) -> Subject:
        return Subject(Kind.USER, False, self.queue.name, user)

    def own_time(self) -> int:
        """When its own work last changed."""
        return self.memory.records.get(self.subject, NO_RECORD).time

    def capacity(self) -> Amounts:
        """The most that the queue could have."""
        above = self.queue.parent
        return above.lendable if above and above.unlimited else self._ceilings

    def amounts(self, workload: Workload, counts: list[int]) -> dict[str, int]:
        """What it takes of the resources that a quota, a limit or a budget names."""
        requests = total_requests(workload.spec.all_pod_sets(), counts).pairs
        counts_all = self.capacity() is not self._ceilings
        amounts = {name: n for name, n in requests if n and (counts_all or name in self._counted)}
        if PODS in self._counted:
            amounts[PODS] = MILLI * sum(counts)
        return amounts

    def limit_of(self, workload: Workload) -> int:
        """For budgets. Only work that ran before there was one can have none."""
        seconds = self.spec.default_runtime_seconds or self.spec.max_runtime_seconds or 0
        return workload.runtime_limit or to_millis(seconds)

    def class_of(self, workload: Workload) -> Class:
        by_limit = self.spec.line_order == "ShortestEstimate"
        return workload.spec.user or "", (workload.runtime_limit or 0) * by_limit

    def score(self, kind: Class, time: int) -> int:
        """Lower goes first."""
        if self.spec.line_order != "LeastUsage":
            return 0 if self.spec.line_order == "Arrival" else self.estimate(kind)
        name, capacity, score = kind[0], self.capacity(), 0
        weight = self.spec.user_weights.get(name, DEFAULT_WEIGHT)
        sums = self.memory.with_lookahead(self.subject_of(name), self.user(name).claimed, time)
        for resource, amount in sums.items():
            if most := capacity.get(resource):
                score = max(score, (amount << SHARE_BITS) // (most * (weight or 1)))
        return score if weight else score + WEIGHTLESS

    def run_times(self, kind: Class) -> tuple[int, ...]:
        subject = Subject(Kind.RUN_TIMES, False, self.queue.name, *kind)
        return self.memory.records.get(subject, NO_RECORD).run_times

    def estimate(self, kind: Class) -> int:
        if times := self.run_times(kind):
            return sum(times) // len(times)
        return -(-kind[1] // _UNKNOWN_PART) or UNLIMITED

    def allowances(self, workload: Workload, counts: list[int]) -> Iterator[Condition]:
        """What its user's limits and the budgets must have left for it to start."""
        name, limits = workload.spec.user or "", self.limits
        if limits.max_running is not None:
            yield at_least(RunsLeft(self, name), 1)
        if not (limits.max_resources or self.ledgers):
            return
        for resource, amount in self.amounts(workload, counts).items():
            if resource in limits.max_resources.amounts:
                yield at_least(ResourceLeft(self, name, resource), amount)
            for ledger in self.ledgers:
                need = amount * self.limit_of(workload)
                if resource in ledger.hours(None):
                    ledger.greatest_need[resource] = max(ledger.greatest_need[resource], need)
                    yield at_least(HoursLeft(ledger, None, resource), need)
                if resource in ledger.hours(name):
                    yield at_least(HoursLeft(ledger, name, resource), need)

    def check(self, workloads: list[Workload]) -> None:
        assert self.of.keys() == {each.spec.user or "" for each in workloads}, "the users are off"
        for name, user in self.of.items():
            own = [each for each in workloads if (each.spec.user or "") == name]
            runs = [(each, each.run) for each in own if each.run is not None]
            claimed: Counter[str] = Counter()
            for workload, run in runs:
                claimed.update(self.amounts(workload, [grant.count for grant in run.grants]))
            waiting = sum([not each.phase.holds_resources for each in own]) - len(user.arrays)
            assert (user.running, user.waiting, user.claimed) == (len(runs), waiting, claimed), name
            assert user.held == Counter(
                self.memory.records.get(self.subject_of(name), NO_RECORD).held
            )


class _OfOneUser(Gauge, frozen=True):
    def for_all_users(self, threshold: int) -> Condition:
        return known(self.read() >= threshold)


class RunsLeft(_OfOneUser, frozen=True):
    users: Users
    user: str

    def read(self) -> int:
        return (self.users.limits.max_running or 0) - self.users.user(self.user).running


class ResourceLeft(_OfOneUser, frozen=True):
    users: Users
    user: str
    resource: str

    def read(self) -> int:
        held = self.users.user(self.user).claimed[self.resource]
        return self.users.limits.max_resources[self.resource] - held


class HoursLeft(Gauge, frozen=True):
    ledger: Ledger
    user: str | None
    resource: str

    def read(self) -> int:
        return self.ledger.left(self.user, self.resource)

    def for_all_users(self, threshold: int) -> Condition:
        return at_least(self, threshold) if self.user is None else known(self.read() >= threshold)
