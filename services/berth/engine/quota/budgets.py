"""What is left of a queue's or a cohort's budget, in thousandths times milliseconds."""

from collections import Counter
from collections.abc import Hashable

from berth.engine.quota.usage import HOUR, NO_RECORD, Amounts, Records
from berth.model.config import Budget
from berth.model.limits import to_millis
from berth.model.state import Kind, Subject


class Ledger:
    """Running work is committed up to its limit, so only a start or an end changes what is left."""

    def __init__(self, name: str, is_cohort: bool, spec: Budget, records: Records) -> None:
        self.subject = Subject(Kind.USE, is_cohort, name)
        self.spec = spec
        self._records = records
        # Use before this time counts in no period, or in an earlier one.
        self.since = records.get(self.subject, NO_RECORD).since
        # Each run with its user, its amounts, its start and the end of its limit.
        self.runs: dict[Hashable, tuple[str, Amounts, int, int]] = {}
        # By user, and with None for all.
        self._committed: dict[str | None, Counter[str]] = {}
        # No waiting workload has needed more. While this much is left, the budget stops nobody.
        self.greatest_need: Counter[str] = Counter()

    def subject_of(self, user: str | None) -> Subject:
        return self.subject if user is None else self.subject._replace(kind=Kind.USER, user=user)

    def hours(self, user: str | None) -> Amounts:
        return (self.spec.hours if user is None else self.spec.per_user_hours).amounts

    def spent(self, user: str | None) -> Amounts:
        """By work that has let go."""
        record = self._records.get(self.subject_of(user), NO_RECORD)
        return record.spent if record.since == self.since else {}

    def committed(self, user: str | None) -> Amounts:
        return self._committed.get(user, {})

    def left(self, user: str | None, resource: str) -> int:
        used = self.spent(user).get(resource, 0) + self.committed(user).get(resource, 0)
        return self.hours(user)[resource] * HOUR - used

    def is_tight(self) -> bool:
        return any(self.left(None, name) < need for name, need in self.greatest_need.items())

    def is_in_use(self) -> bool:
        return bool(self.runs or self.spent(None))

    def period_at(self, clock: int) -> int:
        """When the period that this time by the clock lies in began."""
        start, length = self.spec.start_time, self.length()
        return start + (clock - start) // length * length if length else start

    def length(self) -> int | None:
        return None if self.spec.period_seconds is None else to_millis(self.spec.period_seconds)

    def commit(self, run: Hashable, user: str, amounts: Amounts, start: int, end: int) -> None:
        self.runs[run] = user, amounts, start, end
        self._count(run, 1)

    def uncommit(self, run: Hashable) -> None:
        self._count(run, -1)
        del self.runs[run]

    def follow(self) -> bool:
        """Take up a new period, if its record has one."""
        since = self._records.get(self.subject, NO_RECORD).since
        if is_new := since != self.since:
            self.since, self._committed = since, {}
            for run in self.runs:
                self._count(run, 1)
        return is_new

    def _count(self, run: Hashable, sign: int) -> None:
        user, amounts, start, end = self.runs[run]
        duration = sign * max(0, end - max(start, self.since))
        for whose in None, user:
            committed = self._committed.setdefault(whose, Counter())
            for name in self.hours(whose):
                committed[name] += amounts.get(name, 0) * duration
            if not any(committed.values()):
                del self._committed[whose]
