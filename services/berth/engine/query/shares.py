"""Who has used what, what is left of the budgets, and who is next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest

from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import UNLIMITED
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import HOUR, Amounts
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.users import Users
from berth.engine.workloads.workload import Workload
from berth.model.config import DEFAULT_WEIGHT
from berth.model.hours import hours_in_words
from berth.model.quantity import MILLI, Resources
from berth.model.shares import MAX_LISTED_USERS, BudgetStatus, Hours, QueueShare, Shares, UserShare
from berth.model.state import Kind
from berth.model.text import counted
from berth.model.timetext import format_duration


def shares(state: State, now: int, queue: str | None, user: str | None, most_users: int) -> Shares:
    now = max(now - state.counters.clock_offset, state.now)
    queues = [
        each
        for name, each in state.tree.queues.items()
        if queue in (None, name) and not each.is_gone()
    ]
    known: defaultdict[str, list[str]] = defaultdict(list)
    for subject in state.records:
        if subject.kind is Kind.USER and not subject.is_cohort:
            known[subject.name].append(subject.user)
    report = _Report(state, now, user, min(most_users, MAX_LISTED_USERS))
    remembers = any(each.users for each in state.tree.queues.values())
    return Shares(
        time=state.on_clock(now),
        half_life_seconds=state.tree.half_life / 1000 if remembers else None,
        queues=[report.of_queue(each, known[each.name]) for each in queues],
    )


def standing(queue: QueueState, workload: Workload, now: int) -> Iterator[str]:
    """For `why`."""
    if (users := queue.users) is None:
        return
    memory, who = users.memory, workload.spec.user or "Work with no user"
    if queue.scope.remembers and queue.parent is not None:
        borrowed = _in_words(memory.used(queue.loans, now))
        yield f"{queue.name} has lately borrowed {borrowed}, and queues that borrowed less go first"
    if users.spec.line_order == "LeastUsage":
        used = _in_words(memory.used(users.subject_of(workload.spec.user or ""), now))
        yield f"{who} has lately used {used}, and users who used less go first"
    elif users.spec.line_order == "ShortestEstimate":
        kind = users.class_of(workload)
        runs, estimate = len(users.run_times(kind)), users.estimate(kind)
        source = f"{counted(runs, 'run')} of its user with this limit" if runs else "its limit"
        yield (
            f"It is expected to take {format_duration(estimate)}, going by {source}, "
            "and shorter work goes first"
            if estimate < UNLIMITED
            else "It has no limit and no history, so work that has either goes first"
        )


def _hours(amounts: Amounts) -> Hours:
    hours = {name: round(amount / (HOUR * MILLI), 3) for name, amount in sorted(amounts.items())}
    return {name: each for name, each in hours.items() if each}


def _in_words(amounts: Amounts) -> str:
    return hours_in_words(_hours(amounts)) or "nothing"


class _Report:
    def __init__(self, state: State, now: int, user: str | None, most_users: int) -> None:
        self._state, self._now, self._user, self._most_users = state, now, user, most_users
        self._to_come: dict[Ledger, dict[str | None, Counter[str]]] = {}

    def of_queue(self, queue: QueueState, known: list[str]) -> QueueShare:
        held: Counter[str] = Counter()
        for account in queue.accounts.values():
            held[account.resource] += account.present.used
        line, users = queue.line, queue.users
        group = line.head() if isinstance(line, UserLine) else next(iter(line.in_order), None)
        share = QueueShare(
            queue=queue.name,
            cohort=queue.spec.cohort,
            weight=queue.weight / MILLI,
            line_order=queue.spec.line_order,
            used_hours=_hours(users.memory.used(users.subject, self._now)) if users else {},
            borrowed_hours=_hours(users.memory.used(queue.loans, self._now)) if users else {},
            held=Resources(users.held if users else +held),
            next=group.first.id if group else None,
            next_user=group.first.spec.user if group else None,
        )
        if users is not None:
            names = {*known, *users.of}
            chosen = names if self._user is None else names & {self._user}
            first = nlargest(self._most_users, sorted(chosen), lambda name: self._part(users, name))
            share.users = [self._of_user(users, name) for name in first]
            share.user_count, share.budgets = len(names), list(self._budgets(users, None))
        return share

    def _part(self, users: Users, name: str) -> float:
        capacity, sums = users.capacity(), users.memory.sums(users.subject_of(name), self._now)
        return max([sums[each] / capacity[each] for each in sums if capacity.get(each)], default=0)

    def _of_user(self, users: Users, name: str) -> UserShare:
        user = users.user(name)
        return UserShare(
            user=name or None,
            weight=users.spec.user_weights.get(name, DEFAULT_WEIGHT) / MILLI,
            used_hours=_hours(users.memory.used(users.subject_of(name), self._now)),
            held=Resources(user.held),
            running=user.running,
            waiting=user.pending(),
            budgets=list(self._budgets(users, name)),
        )

    def _budgets(self, users: Users, user: str | None) -> Iterator[BudgetStatus]:
        unit, clock = HOUR * MILLI, self._state.on_clock(self._now)
        for ledger in users.ledgers:
            length = ledger.length()
            for resource, hours in ledger.hours(user).items():
                to_come = self._still_to_come(ledger)[user][resource]
                yield BudgetStatus(
                    kind="cohort" if ledger.subject.is_cohort else "queue",
                    name=ledger.subject.name,
                    resource=resource,
                    hours=hours / MILLI,
                    spent=round((hours * HOUR - ledger.left(user, resource) - to_come) / unit, 3),
                    committed=round(to_come / unit, 3),
                    renewal_time=ledger.period_at(clock) + length if length else None,
                )

    def _still_to_come(self, ledger: Ledger) -> dict[str | None, Counter[str]]:
        if ledger not in self._to_come:
            found = self._to_come[ledger] = defaultdict(Counter)
            for user, amounts, _, end in ledger.runs.values():
                for whose in None, user:
                    for name in ledger.hours(whose):
                        found[whose][name] += amounts.get(name, 0) * max(0, end - self._now)
        return self._to_come[ledger]
