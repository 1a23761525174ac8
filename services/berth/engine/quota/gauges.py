"""What work can wait for in the quota tree.

`highest` is the highest priority of a queue's own work that counts as if it had been preempted.
"""

from berth.engine.quota.accounts import UNLIMITED, Account, Cohort
from berth.engine.support.conditions import ALWAYS, NEVER, Condition, Gauge, any_of, at_least, known


class Free(Gauge, frozen=True):
    """What an account could still use, with all that it may borrow."""

    account: Account
    highest: int | None = None

    def read(self) -> int:
        free = self.account.free()
        return free if self.highest is None else free + self.account.evictable(self.highest)

    def shared(self, threshold: int) -> Condition:
        account, amount = self.account, threshold
        if self.highest is not None:
            amount -= account.evictable(self.highest)
        if amount > account.cap - account.used:
            return NEVER
        if (lender := account.lender()) is None:
            return ALWAYS
        return Condition(Free(lender), (amount - account.spare() if account.kept else amount,))


class Headroom(Gauge, frozen=True):
    """What a queue's own borrowing limit still allows."""

    account: Account
    highest: int | None

    def read(self) -> int:
        return self.account.headroom() + self.account.evictable(self.highest)

    def shared(self, threshold: int) -> Condition:
        return known(self.read() >= threshold)


class Unused(Gauge, frozen=True):
    """What a queue could use without borrowing."""

    account: Account
    highest: int | None = None

    def read(self) -> int:
        return self.account.unused() + self.account.evictable(self.highest)

    def shared(self, threshold: int) -> Condition:
        return known(self.read() >= threshold)


class Owed(Gauge, frozen=True):
    """The most that an account's own quota covers, or that of a cohort between it and the root."""

    account: Account

    def read(self) -> int:
        account = self.account
        if account.parent is None:
            return -UNLIMITED
        return max(account.unused(), account.spare() + Owed(account.parent).read())

    def shared(self, threshold: int) -> Condition:
        account = self.account
        if account.parent is None:
            return NEVER
        if account.parent.parent is None or account.unused() >= threshold:
            return known(account.unused() >= threshold)
        return at_least(Owed(account.parent), threshold - account.spare())


class TopShare(Gauge, frozen=True):
    cohort: Cohort

    def read(self) -> int:
        return self.cohort.top_share()


class FairRoom(Gauge, frozen=True):
    """What an account could add, and at some cohort still be `margin` below the highest share."""

    account: Account
    highest: int | None
    margin: int

    def read(self) -> int:
        account, most = self.account, -UNLIMITED
        passed = account.evictable(self.highest)
        while account.parent is not None and (cohort := account.member.parent) is not None:
            if (share := cohort.top_share() - self.margin) >= 0:
                loan = account.member.loan_at(account.resource, share)
                most = max(most, passed + account.unused() + loan)
            passed += account.kept
            account = account.parent
        return most

    def shared(self, threshold: int) -> Condition:
        account, cohort = self.account, self.account.member.parent
        if account.parent is None or cohort is None:
            return NEVER
        amount = threshold - account.evictable(self.highest)
        share = account.member.share_of({account.resource: max(0, amount - account.unused())})
        here = at_least(TopShare(cohort), share + self.margin)
        if cohort.parent is None:
            return here
        above = FairRoom(account.parent, None, self.margin)
        return any_of([here, at_least(above, amount - account.kept)])


class PresentlyFree(Gauge, frozen=True):
    """What an account could use while evicted work still holds its room."""

    account: Account

    def read(self) -> int:
        return self.account.present.free()
