"""Gates for work that has room, but is kept off it by a hold."""

from msgspec import Struct

from berth.engine.backfill.holds import Hold, Seniority, senior_hold
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import UNLIMITED, Account
from berth.engine.scheduling.bracket import Gate, room_gates
from berth.engine.workloads.shape import Option
from berth.engine.workloads.workload import Workload

_MOST_SENIOR: Seniority = False, (), -UNLIMITED


class _TopHold(Struct, frozen=True):
    """Reads something of the senior hold on a cohort's slot. Equal meters share a waitlist."""

    state: State
    account: Account

    def find(self) -> tuple[Seniority, Hold] | None:
        root = self.account.root
        return senior_hold(root.member, root, self.state.settings.fair_sharing)


class _Seniority(_TopHold, frozen=True):
    def __call__(self) -> Seniority:
        top = self.find()
        return top[0] if top else _MOST_SENIOR


class _RoomBeside(_TopHold, frozen=True):
    def __call__(self) -> int:
        top = self.find()
        return top[1].reservation(self.state).free_beside(self.account) if top else UNLIMITED


class _TimeLeft(_TopHold, frozen=True):
    def __call__(self) -> int:
        top = self.find()
        start = top[1].reservation(self.state).start if top else None
        return 0 if start is None else start - self.state.now


def hold_gates(state: State, workload: Workload, option: Option, count: int) -> list[Gate] | None:
    for account, each in option.charges:
        amount = each * count
        if amount and account.fits(amount):
            gates = _behind_own_holder(workload, account, amount)
            if gates is None:
                gates = _behind_senior_holder(state, workload, account, amount)
            if gates is not None:
                return gates
    return None


def _behind_own_holder(workload: Workload, account: Account, amount: int) -> list[Gate] | None:
    """While nothing that runs has a time limit, it can only start beside the holder."""
    hold, scope = workload.queue.hold, workload.queue.scope
    if hold is None or hold.workload.rank >= workload.rank or scope.ending:
        return None
    held = hold.demand.get(account)
    gates = room_gates(account, amount + held) if held else None
    return None if gates is None else [*gates, (scope.count_limited_runs, 1)]


def _behind_senior_holder(
    state: State, workload: Workload, account: Account, amount: int
) -> list[Gate] | None:
    queue, above = workload.queue, account.parent
    if above is None or amount - queue.evictable(account, workload.priority) <= account.unused():
        return None
    if queue.scope.fair and above.parent is not None:
        return None  # Its seniority moves with its cohort's share.
    seniority = True, (queue.share(),) if queue.scope.fair else (), workload.rank
    gates: list[Gate] = [
        (_Seniority(state, above), seniority),
        (_RoomBeside(state, above), amount - account.kept),
    ]
    if (duration := workload.release_by(0)) is not None:
        gates.append((_TimeLeft(state, above), duration))
    return gates if all(meter() < threshold for meter, threshold in gates) else None
