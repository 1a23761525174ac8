"""The ways past a hold: to be more senior, to fit beside the holder, or to end before it starts.

Each is a condition on whichever hold is in a given position, so it outlasts any one holder.
"""

from msgspec import Struct

from berth.engine.backfill.forecast import PRESENT
from berth.engine.backfill.holds import SOFT, Hold, Holds
from berth.engine.fleet.placement import Overlay
from berth.engine.quota.accounts import UNLIMITED, WEIGHTLESS, Account, Cohort
from berth.engine.quota.gauges import Free
from berth.engine.support.conditions import ALWAYS, NEVER, Condition, Gauge, any_of, at_least, known
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.users import Class, Users
from berth.engine.workloads.workload import LAST_RANK, Workload

# A share and a rank make one number, in which the share counts first.
_PER_SHARE = 4 * LAST_RANK
_BEYOND_ALL = 4 * WEIGHTLESS * _PER_SHARE


class OwnHold(Struct, frozen=True):
    """One of the holds of a workload's own queue."""

    holds: Holds
    queue: QueueState
    place: int

    def find(self) -> Hold | None:
        own = self.holds.of.get(self.queue)
        hold = own[self.place] if own and self.place < len(own) else None
        return hold if hold and hold.place == self.place else None


class SeniorHold(Struct, frozen=True):
    """The most senior hold on a root's slot or, with None, on the nodes."""

    holds: Holds
    scope: Scope
    slot: Account | None

    def find(self) -> Hold | None:
        top = self.holds.senior(self.scope, self.slot)
        return top and top[1]


Position = OwnHold | SeniorHold


def is_ahead(position: Position, queue: QueueState, workload: Workload, borrows: bool) -> Condition:
    return at_least(last_rank_ahead(position, queue, borrows), workload.rank)


def last_rank_ahead(position: Position, queue: QueueState, borrows: bool) -> Gauge:
    """The latest place in a queue's line that the hold does not bind."""
    if isinstance(position, OwnHold):
        return _HoldersRank(position)
    return _LastRankAhead(position, queue, borrows)


def fits_beside(position: Position, account: Account, amount: int) -> Condition:
    return at_least(_FreeBeside(position, account), amount)


def ends_first(position: Position, workload: Workload) -> Condition:
    if isinstance(position, OwnHold) and position.place == SOFT:
        users = position.queue.users
        assert users is not None
        return at_least(_TimeToSpare(position, users, users.class_of(workload)), 0)
    duration = workload.release_by(0)
    return NEVER if duration is None else at_least(_TimeLeft(position), duration)


def spare_rooms(position: Position) -> Overlay:
    hold = position.find()
    return position.holds.reservation(hold).spare_rooms() if hold and _binds(position, hold) else {}


def _binds(position: Position, hold: Hold) -> bool:
    """A soft hold is only for work that does not fit."""
    return hold.place != SOFT or position.holds.reservation(hold).start != PRESENT


class _HoldersRank(Gauge, frozen=True):
    position: OwnHold

    def read(self) -> int:
        hold = self.position.find()
        return hold.last_ahead if hold else _BEYOND_ALL

    def shared(self, threshold: int) -> Condition:
        return known(self.read() >= threshold)


class _LastRankAhead(Gauge, frozen=True):
    position: SeniorHold
    queue: QueueState
    borrows: bool

    def read(self) -> int:
        hold = self.position.find()
        if hold is None or hold.queue is self.queue:
            return _BEYOND_ALL
        return self._among_siblings(self.borrows).read() - self._share()

    def shared(self, threshold: int) -> Condition:
        ranks = {self.borrows: threshold}
        # One of its queue's own holds may become the senior one.
        for own in self.position.holds.of.get(self.queue, ()):
            if own.slots:
                borrows, _, rank = own.seniority
                ranks[borrows] = min(rank, ranks.get(borrows, rank))
        share = self._share()
        return any_of([at_least(self._among_siblings(b), share + r) for b, r in ranks.items()])

    def _among_siblings(self, borrows: bool) -> Gauge:
        cohort = self.queue.parent if self.queue.scope.fair else None
        return _SeniorityIn(self.position, cohort if cohort and cohort.parent else None, borrows)

    def _share(self) -> int:
        return self.queue.score() * _PER_SHARE if self.queue.scope.fair else 0


class _SeniorityIn(Gauge, frozen=True):
    """The hold's seniority as a share and a rank, for the queues of one cohort to compare with."""

    position: SeniorHold
    # None stands for any root.
    cohort: Cohort | None
    borrows: bool

    def read(self) -> int:
        position = self.position
        if (top := position.holds.senior(position.scope, position.slot)) is None:
            return _BEYOND_ALL
        borrows, shares, rank = top[0]
        path = [each for each in self.cohort.path() if each.parent] if self.cohort else []
        ours = self.borrows, tuple([member.score() for member in reversed(path)])
        if (theirs := (borrows, shares[: len(path)])) != ours:
            return _BEYOND_ALL if theirs > ours else -_BEYOND_ALL
        if not position.scope.fair:
            return rank
        if not (rest := shares[len(path) :]):
            return -_BEYOND_ALL
        return rest[0] * _PER_SHARE + (rank if len(rest) == 1 else LAST_RANK)


class _FreeBeside(Gauge, frozen=True):
    position: Position
    account: Account

    def read(self) -> int:
        hold = self.position.find()
        if hold is None or self.account.root not in hold.roots or not _binds(self.position, hold):
            return UNLIMITED
        return self.position.holds.reservation(hold).free_beside(self.account)

    def shared(self, threshold: int) -> Condition:
        position, account = self.position, self.account
        if isinstance(position, SeniorHold):
            lender = account.lender()
            return fits_beside(position, lender, threshold - account.kept) if lender else ALWAYS
        hold = position.find()
        if hold is None or hold.place == SOFT or not (held := hold.demand.get(account)):
            return ALWAYS
        # While no run has a limit, only what is free beside the holder today is left over.
        has_limits = at_least(_LastEnding(position.holds, position.queue.scope), 1 - UNLIMITED)
        return any_of([has_limits, Free(account).shared(threshold + held)])


class _TimeLeft(Gauge, frozen=True):
    position: Position

    def read(self) -> int:
        hold, holds = self.position.find(), self.position.holds
        start = holds.reservation(hold).start if hold else None
        return 0 if start is None else start - holds.now

    def shared(self, threshold: int) -> Condition:
        position = self.position
        if isinstance(position, SeniorHold):
            return at_least(self, threshold)
        return at_least(_LastEnding(position.holds, position.queue.scope), threshold)


class _TimeToSpare(Gauge, frozen=True):
    """How long before the holder's start a class of work would end, by its estimate."""

    position: OwnHold
    users: Users
    kind: Class

    def read(self) -> int:
        return _TimeLeft(self.position).read() - max(1, self.users.estimate(self.kind))

    def for_all_users(self, threshold: int) -> Condition:
        return at_least(
            _TimeLeft(self.position), threshold + max(1, self.users.estimate(self.kind))
        )


class _LastEnding(Gauge, frozen=True):
    """How long until every run that has a limit is gone. No holder's start is later."""

    holds: Holds
    scope: Scope

    def read(self) -> int:
        return self.scope.ending[-1][0] - self.holds.now if self.scope.ending else -UNLIMITED
